# Zhang, Yang, Qian and Guo: rice nitrogen diagnosis with an improved VGG16 and transfer learning.
# docs/papers.md lists what the paper fixes and what is chosen here.
data: ../datasets/rice.yaml

model: {name: vgg16-gap, dropout: 0.5}

train:
  batch_size: 64
  image_size: [224, 224]
  optimizer: adam
  weight_decay: 0
  schedule: constant
  stages:
    - {epochs: 100, lr: 1e-5, unfreeze: 0}
    - {epochs: 50, lr: 1e-6, unfreeze: all}
  unfreeze_from: input    # the paper unfreezes the *first* layers; `output` is the commoner choice
  views: 10               # its tenfold augmentation, cached while the backbone is frozen
  augment:
    shift: 0.1
    rotate: 180
    flip: 0.5
    vertical_flip: 0.5
    zoom: 0.2
    noise: 0.03
    brightness: 0.1
    contrast: 0

compare:
  vgg16: {model: vgg16}
  resnet50: {model: resnet50}
  mobilenetv1: {model: mobilenetv1}
  # A random backbone is not worth freezing: these get one stage, as long as the two together.
  vgg16-scratch: {model: vgg16, model.pretrained: false, train: &scratch {stages: null, epochs: 150, lr: 1e-5}}
  vgg19-scratch: {model: vgg19, model.pretrained: false, train: *scratch}
  alexnet-scratch: {model: alexnet, model.pretrained: false, train: *scratch}

ablate:
  train.stages.1.unfreeze: [0, 5, 10, 15, all]

repeat: {seeds: 3}
