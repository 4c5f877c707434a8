# A head, two workers, S3 and TensorBoard on one machine. See docs/cluster.md.
# Every port is published on loopback only, and nothing starts until you have set the three secrets.
name: cropsweep

x-secrets: &s3-key
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it to any name}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it to the output of `openssl rand -hex 24`}

x-s3: &s3
  <<: *s3-key
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-node: &node
  image: cropsweep:0.4.0
  pull_policy: never          # the name means nothing on a public registry
  init: true
  shm_size: 2gb
  environment:
    <<: *s3
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to the output of `openssl rand -hex 32`}

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    # The filer serves objects without credentials, so only the S3 gateway listens outside this container.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *s3-key
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["objects:/data"]

  bucket:
    image: cropsweep:0.4.0
    pull_policy: never
    environment:
      <<: *s3
      AWS_MAX_ATTEMPTS: "12"  # SeaweedFS may still be starting
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "cropsweep" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="cropsweep")
    depends_on: [s3]

  head:
    <<: *node
    command: ray start --head --block --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0
    ports: ["127.0.0.1:8265:8265"]
    depends_on:
      bucket: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, ray, health-check, --address=head:6379]
      interval: 10s
      start_period: 60s

  worker:
    <<: *node
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CPUS:-2}
    deploy: {replicas: 2}
    restart: on-failure
    depends_on:
      head: {condition: service_healthy}

  tensorboard:
    image: cropsweep:0.4.0
    pull_policy: never
    environment: *s3
    command: [tensorboard, --host=0.0.0.0, --load_fast=false, "--logdir=s3://cropsweep/runs/${RUN:-study}/trials"]
    ports: ["127.0.0.1:6006:6006"]
    depends_on:
      bucket: {condition: service_completed_successfully}

volumes:
  objects:
