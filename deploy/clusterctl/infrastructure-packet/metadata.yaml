# clusterctl upgrades only from a series that is listed, so the Go provider's are here too.
apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Metadata
releaseSeries:
  - {major: 0, minor: 11, contract: v1beta2}
  - {major: 0, minor: 10, contract: v1beta2}
  - {major: 0, minor: 9, contract: v1beta1}
  - {major: 0, minor: 8, contract: v1beta1}
  - {major: 0, minor: 7, contract: v1beta1}
  - {major: 0, minor: 6, contract: v1beta1}
  - {major: 0, minor: 5, contract: v1beta1}
