# A study on the cluster of cluster.yaml, with the image's own cropsweep and data that is in the bucket.
# To resume it, delete this RayJob and apply it again.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cropsweep-leaves
spec:
  clusterSelector: {ray.io/cluster: cropsweep}
  entrypoint: >-
    cropsweep run s3://my-bucket/data/leaves model=resnet50 repeat.seeds=3 resources.workers=4
    --out s3://my-bucket/runs/leaves
