# ResNet-18 on the public coffee leaves, in a few minutes on a laptop's CPU.
#   cropsweep run jobs/coffee-quick.yaml data.source=PATH/dataset.csv
data: ../datasets/coffee.yaml

# In so short a schedule, torchvision's weights adapt faster than timm's default ones.
model: resnet18.tv_in1k

train:
  stages:
    - {epochs: 3, lr: 3e-4, unfreeze: 15}   # the first layers cost the most time and change the least

repeat: {seeds: 3}
