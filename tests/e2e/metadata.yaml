# The releases that the suite is built for. clusterctl fails if the newest one that this lists for its contract is not in the repository.
apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Metadata
releaseSeries:
  - {major: 1, minor: 12, contract: v1beta2}
  - {major: 1, minor: 9, contract: v1beta1}
