# The Go provider's contract is one that today's clusterctl cannot upgrade from.
apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Metadata
releaseSeries:
  - {major: 0, minor: 5, contract: v1beta2}
