# One image for the head and the workers. From the repository's root:
#   docker build -f infra/Dockerfile -t cropsweep:0.4.0 .
# For a cloud's nodes, add --platform linux/amd64 when building on an ARM machine such as a Mac.
# CUDA 13, cuDNN and NCCL come inside torch's wheels. The host needs NVIDIA's driver 580 or later, and
# its container toolkit.
FROM python:3.14-slim-bookworm

# Ray's autoscaler sets nodes up with ssh and rsync, and KubeRay probes them with wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

# The large packages come first, so that a change to cropsweep does not fetch them again.
# The last two are for Ray's autoscaler on GCP.
RUN pip install --no-cache-dir "torch==2.16.0" "torchvision==0.29.2" "ray[default,train,tune]==2.61.0" \
    google-api-python-client cryptography

COPY pyproject.toml README.md /opt/cropsweep/
COPY jobs /opt/cropsweep/jobs
COPY datasets /opt/cropsweep/datasets
COPY src /opt/cropsweep/src
RUN pip install --no-cache-dir /opt/cropsweep && useradd --create-home --uid 1000 --shell /bin/bash ray

ENV HOME=/home/ray \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /home/ray
CMD ["cropsweep", "--help"]
