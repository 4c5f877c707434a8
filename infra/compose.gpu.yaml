# Laid over compose.yaml: one worker with all of this machine's GPUs.
services:
  worker:
    command: ray start --block --address=head:6379
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
