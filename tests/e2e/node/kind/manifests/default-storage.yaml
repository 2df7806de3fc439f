# kind applies this file. No spec that the lab runs needs a volume, so there is no provisioner.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
provisioner: kubernetes.io/no-provisioner
