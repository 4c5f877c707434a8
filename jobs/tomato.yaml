# Zhong, Wang, Zhang and Shi: heat stress in tomato seedlings, from thermal infrared and RGB images.
# docs/papers.md lists what the paper fixes and what is chosen here.
data: ../datasets/tomato.yaml
task: grade

# The segmenter. Only ResNet-50 has COCO weights, so all three backbones start from ImageNet's.
model: {name: mask-rcnn, backbone: resnet101, stock: true}

train:
  epochs: 100
  batch_size: 5
  image_size: 1024
  optimizer: sgd
  lr: 1e-4                # the paper's; here the heads start at random, and may need more, such as 1e-3
  momentum: 0.9
  weight_decay: 1e-5
  augment: {brightness: 0.1, contrast: 0.1, flip: 0.5, vertical_flip: 0.5, rotate: 180, shift: 0, zoom: 0}

grader:
  name: bp
  hidden: [30, 14]
  lr: 0.01
  momentum: 0.9
  k: 3                    # for knn
  symptoms: [counts]
  min_contribution: 0.03

compare:
  naive-bayes: {grader: naive-bayes}
  svm: {grader: svm}
  knn: {grader: knn}

ablate:
  model.backbone: [resnet50, resnet101, mobilenetv1]
  grader.inputs: [thermal, rgb, both]

repeat: {seeds: 3}
