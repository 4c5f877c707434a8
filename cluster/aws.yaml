# A head with no GPU, and up to 8 spot nodes of 4 GPUs each, from zero. See docs/cluster.md.
# Apply infra/terraform first, then replace 123456789012 with your account and us-east-1 with your region.
cluster_name: cropsweep       # the head's role may start and end only instances of this name
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  # One zone: traffic between the workers of a trial is charged when it crosses zones.
  availability_zone: us-east-1a
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: 123456789012.dkr.ecr.us-east-1.amazonaws.com/cropsweep:0.4.0   # infra/Dockerfile, which pins Ray
  container_name: cropsweep
  run_options: ["--env=AWS_DEFAULT_REGION=us-east-1", "--ulimit=nofile=65536:65536"]

initialization_commands:
  - >-
    aws ecr get-login-password --region us-east-1 |
    docker login --username AWS --password-stdin 123456789012.dkr.ecr.us-east-1.amazonaws.com

head_node_type: head
available_node_types:
  head:
    # No trial runs here. The cores are for auditing and packing the images.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.4xlarge
      IamInstanceProfile: {Name: cropsweep-head}
      # Has Docker and the NVIDIA driver.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 400, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6.12xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: cropsweep-worker}
      ImageId: *image
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: *disk

# Left out, these would be Ray's defaults, which can install a nightly Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The job server listens on the head's loopback only; `ray dashboard` reaches it through SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
