# The parts of a clusterctl template that reach the provider.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereCluster
metadata: {name: "${CLUSTER_NAME}", namespace: "${NAMESPACE}"}
spec:
  server: ${VSPHERE_SERVER}
  identityRef: {kind: Secret, name: "${CLUSTER_NAME}"}
  controlPlaneEndpoint:
    host: ${CONTROL_PLANE_ENDPOINT_IP}
    port: ${CONTROL_PLANE_ENDPOINT_PORT:=6443}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereClusterTemplate
metadata: {name: "${CLUSTER_CLASS_NAME}"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereMachineTemplate
metadata: {name: "${CLUSTER_NAME}-nodes"}
spec:
  template:
    spec:
      template: ${VSPHERE_TEMPLATE}
      resources: {requests: {cpu: 2G, memory: 4294967296}}
      network:
        devices:
          - {networkName: "${VSPHERE_NETWORK}", dhcp4: true, dhcp6: false}
