# Two small models on class folders, with nothing to download. `cropsweep demo` runs it on synthetic leaves.
data:
  source: ../data/leaves
  split: [0.7, 0.15, 0.15]

model: {name: resnet18, pretrained: false}

train: {epochs: 10, batch_size: 16, image_size: 48, lr: 1e-3}

compare:
  mobilenetv3: {model: mobilenetv3, model.pretrained: false, train.lr: 2e-3}
