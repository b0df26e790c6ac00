# The Go provider had no control-plane half of its own.
apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Metadata
releaseSeries:
  - {major: 0, minor: 5, contract: v1beta2}
