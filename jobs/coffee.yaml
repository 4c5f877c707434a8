# A whole study on public data: three models, three seeds, an ablation and a search.
#   cropsweep run jobs/coffee.yaml data.source=PATH/dataset.csv
data: ../datasets/coffee.yaml

model: mobilenetv3

train:
  epochs: 8
  batch_size: 32
  image_size: 224           # the longer side: these photos become 112×224

compare:
  mobilenetv2: {model: mobilenetv2}
  resnet18: {model: resnet18}

ablate:
  model.pretrained: [true, false]

search:
  trials: 12                # for each of the three models
  space:
    train.lr: {log: [2e-4, 5e-3]}
    train.weight_decay: {log: [1e-3, 1e-1]}
    train.label_smoothing: [0, 0.1]

repeat: {seeds: 3}
