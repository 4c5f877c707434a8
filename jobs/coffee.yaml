# A whole study on public data: three models, three seeds, an ablation and a search.
#   cropsweep run jobs/coffee.yaml data.source=PATH/dataset.csv
data: ../datasets/coffee.yaml

model: resnet18

train:
  epochs: 8
  batch_size: 32
  image_size: [112, 224]    # the photos are twice as wide as they are high

compare:
  resnet50: {model: resnet50}
  mobilenetv3: {model: mobilenetv3}

ablate:
  model.pretrained: [true, false]

search:
  trials: 12                # for each of the three models
  space:
    train.lr: {log: [1e-4, 1e-2]}
    train.weight_decay: {log: [1e-4, 1e-1]}
    train.label_smoothing: [0, 0.1]

repeat: {seeds: 3}
