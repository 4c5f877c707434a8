# Two small models on class folders, with nothing to download. `cropsweep demo` runs it on synthetic leaves.
data:
  source: ../data/leaves
  split: [0.7, 0.15, 0.15]

model: {name: resnet18, pretrained: false}

train: {epochs: 8, batch_size: 16, image_size: 48, lr: 1e-3}

compare:
  shufflenetv2: {model: shufflenetv2, model.pretrained: false, train.lr: 3e-3}
