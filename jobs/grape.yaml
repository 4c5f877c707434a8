# Wang, Zhang and Liu: fast grape leaf disease detection by improved row-anchor classification, 2024.
# docs/papers.md lists what the paper fixes and what is chosen here.
data: ../datasets/grape.yaml
task: detect

model: {name: row-anchor, backbone: resnet18}

# The paper's table of training settings is not in its text. Each model keeps its own rate and mosaic.
train:
  epochs: 100
  batch_size: 16
  image_size: [640, 640]
  metric: map50
  augment:
    # Its mirror images, and half turns. At other angles a box no longer fits its lesion.
    flip: 0.5
    vertical_flip: 0.5

compare:
  ssd: {model: ssd}
  faster-rcnn: {model: faster-rcnn, model.stock: true, train.lr: 1e-4}   # at torchvision's sizes
  # The paper does not say which size of YOLOv5 it used.
  yolov5n: {model: yolov5n}
  yolov5s: {model: yolov5s}

ablate:
  model.fdn: [false]
  model.head: [anchors, regression]

repeat: {seeds: 3}
