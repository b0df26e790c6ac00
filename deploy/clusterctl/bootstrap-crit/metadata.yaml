# The Go provider's releases are not listed, because clusterctl cannot upgrade from their contract version.
apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Metadata
releaseSeries:
  - {major: 0, minor: 6, contract: v1beta2}
  - {major: 0, minor: 5, contract: v1beta2}
