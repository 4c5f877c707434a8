# A head with no GPU, and up to 8 spot nodes of 4 GPUs each, from zero. See docs/cluster.md.
# Replace my-project with your project. The first `ray up` makes the account ray-autoscaler-sa-v1, which
# needs roles/artifactregistry.reader on the image's repository.
cluster_name: cropsweep
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: my-project
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: us-central1-docker.pkg.dev/my-project/cropsweep/cropsweep:0.4.0   # infra/Dockerfile, which pins Ray
  container_name: cropsweep
  # Root, because the login user who owns the mounted files has no fixed id on these machines.
  run_options: ["--user=root", "--ulimit=nofile=65536:65536"]

# A folder with the AWS files `config` and `credentials`, holding a key for the bucket and no other.
# It reaches the nodes through SSH, so the key is in no job or instance metadata.
file_mounts:
  ~/.aws: ~/.cropsweep-nodes

initialization_commands:
  - >-
    curl -fsSL https://nvidia.github.io/libnvidia-container/gpgkey |
    sudo tee /etc/apt/trusted.gpg.d/nvidia-containers.asc >/dev/null
  - >-
    command -v nvidia-ctk ||
    echo 'deb https://nvidia.github.io/libnvidia-container/stable/deb/amd64 /' |
    sudo tee /etc/apt/sources.list.d/nvidia-containers.list
  - sudo apt-get update -qq
  - command -v docker || sudo apt-get -o DPkg::Lock::Timeout=300 install -y -qq docker.io
  - command -v nvidia-ctk || sudo apt-get -o DPkg::Lock::Timeout=300 install -y -qq nvidia-container-toolkit
  - >-
    sudo docker info | grep -q nvidia ||
    { sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart docker; }
  - sudo usermod -aG docker ubuntu
  - gcloud auth configure-docker us-central1-docker.pkg.dev --quiet

head_node_type: head
available_node_types:
  head:
    # No trial runs here. The cores are for auditing and packing the images.
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-16
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 400
            diskType: zones/us-central1-a/diskTypes/pd-balanced   # G2 machines take no standard disk
            # Has the NVIDIA driver.
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 48, GPU: 4}
    node_config:
      machineType: g2-standard-48
      disks: *disk
      scheduling:
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        onHostMaintenance: TERMINATE
        automaticRestart: false
      # Read-only, to pull the image.
      serviceAccounts:
        - email: ray-autoscaler-sa-v1@my-project.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/devstorage.read_only]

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
