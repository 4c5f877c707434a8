# Jiang, Liu et al., "Drought stress recognition model of mung bean based on CNN and Transformer", 2025.
# docs/papers.md lists what the paper fixes and what is chosen here.
data: ../datasets/mungbean.yaml

model: {name: mungbean-droughtnet, glaf_blocks: 5, transformer_blocks: 2, kernel_size: 3}

train:
  epochs: 300
  batch_size: 16
  image_size: [224, 224]
  optimizer: adam
  lr: 1e-4
  weight_decay: 0
  schedule: constant
  augment:
    flip: 0.5
    vertical_flip: 0.5
    shift: 0.1
    crop: 0.2
    zoom: 0.1
    noise: 0.05
    mask: 0.15
    binarize: 0.15
    # The paper uses none of these, and colour is the measurement.
    rotate: 0
    brightness: 0
    contrast: 0

# The paper's model has no pretrained weights, so its rivals start from scratch too.
compare:
  resnet50: {model: resnet50, model.pretrained: false}
  convnext: {model: convnext, model.pretrained: false}
  mobilenetv2: {model: mobilenetv2, model.pretrained: false}
  shufflenetv2: {model: shufflenetv2, model.pretrained: false}
  efficientnetv2: {model: efficientnetv2, model.pretrained: false}
  vit: {model: vit, model.pretrained: false}
  deit: {model: deit, model.pretrained: false}
  mobilevit: {model: mobilevit, model.pretrained: false}
  swin: {model: swin, model.pretrained: false}

ablate:
  model.glaf_blocks: [4, 5, 6]
  model.transformer_blocks: [2, 3, 4]
  model.kernel_size: [3, 5, 7]

repeat: {seeds: 3}
