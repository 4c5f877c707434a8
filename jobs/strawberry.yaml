# Detectors on the public strawberry set, with schedules that suit two CPU cores:
#   cropsweep run jobs/strawberry.yaml data.source=strawberry-boxes
# The export's own split has copies of a photo on both sides, so it is split afresh, by source photo.
data: {source: strawberry-boxes, split: [0.8, 0.1, 0.1]}
model: {name: row-anchor, backbone: mobilenetv2}
train: {image_size: 320, epochs: 4, batch_size: 4}
compare:
  ssd: {model: {name: ssd, backbone: mobilenetv2}}
  faster-rcnn: {model: {name: faster-rcnn, backbone: mobilenetv2}}
  yolov5n: {model: yolov5n, train.epochs: 30, train.batch_size: 8}   # from scratch
ablate:
  model.fdn: [false]
  model.head: [anchors, regression]
