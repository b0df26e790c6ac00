# clusterctl upgrades only from a series that is listed, so the Go provider's are here too.
apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Metadata
releaseSeries:
  - {major: 1, minor: 19, contract: v1beta2}
  - {major: 1, minor: 18, contract: v1beta2}
  - {major: 1, minor: 17, contract: v1beta2}
  - {major: 1, minor: 16, contract: v1beta2}
  - {major: 1, minor: 15, contract: v1beta1}
  - {major: 1, minor: 14, contract: v1beta1}
  - {major: 1, minor: 13, contract: v1beta1}
