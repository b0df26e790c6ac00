# The parts of a clusterctl template for v1beta1 that reach the provider.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereClusterTemplate
metadata: {name: "${CLUSTER_CLASS_NAME}"}
spec: {template: {spec: {}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereMachineTemplate
metadata: {name: "${CLUSTER_NAME}-nodes"}
spec:
  template:
    spec:
      template: ${VSPHERE_TEMPLATE}
      storagePolicyName: "${VSPHERE_STORAGE_POLICY}"
      powerOffMode: trySoft
      network:
        devices:
          - {networkName: "${VSPHERE_NETWORK}", dhcp4: true}
