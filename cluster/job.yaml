# A study for a cluster: each trial is shared by two workers, and as many trials run at once as fit.
#   cropsweep submit cluster/job.yaml data.source=PATH --out s3://BUCKET/runs/study
data:
  source: ../data/leaves

model: resnet50

train:
  epochs: 30
  batch_size: 64            # over both workers
  image_size: 224

compare:
  resnet18: {model: resnet18}
  mobilenetv3: {model: mobilenetv3}

search:
  trials: 40                # for each of the three models
  space:
    train.lr: {log: [1e-5, 3e-3]}
    train.weight_decay: {log: [1e-3, 1e-1]}

repeat: {seeds: 5}

resources:
  workers: 2
  gpus: auto                # one for each worker if the cluster can have GPUs, else the CPU
