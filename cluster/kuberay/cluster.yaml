# A head with no GPU, and up to 32 pods of one GPU each, from zero. Needs KubeRay 1.6. See docs/cluster.md.
# Replace registry.example.org/cropsweep:0.4.0 with your build of infra/Dockerfile.
#
# The pods reach the bucket through these accounts' roles or, where there is none, through a Secret
# `cropsweep-s3` of AWS_* variables. KubeRay lets the head's account start and end worker pods.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cropsweep-head
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cropsweep-worker
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cropsweep
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}      # KubeRay keeps the token in the Secret `cropsweep`
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP        # reach the job server with `kubectl port-forward`
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        serviceAccountName: cropsweep-head
        containers:
          - name: ray
            image: &image registry.example.org/cropsweep:0.4.0
            envFrom: &bucket
              - secretRef: {name: cropsweep-s3, optional: true}
            env:
              - {name: NVIDIA_VISIBLE_DEVICES, value: void}
              - {name: CROPSWEEP_CACHE_GB, value: "150"}
            # No trial runs here. The cores are for auditing and packing the images.
            resources:
              requests: {cpu: "8", memory: 48Gi, ephemeral-storage: 200Gi}
              limits: {cpu: "8", memory: 48Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 32
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: cropsweep-worker
          # For spot nodes, add your provider's nodeSelector and toleration.
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: *image
              envFrom: *bucket
              env:
                - {name: CROPSWEEP_CACHE_GB, value: "40"}
              resources:
                requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1", ephemeral-storage: 60Gi}
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
