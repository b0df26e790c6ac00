apiVersion: v1
kind: Secret
metadata:
  name: ${CLUSTER_NAME}
stringData:
  username: ${VSPHERE_USERNAME}
  password: ${VSPHERE_PASSWORD}
---
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: ${CLUSTER_NAME}-vsphere
spec:
  clusterSelector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
  resources:
    - kind: Secret
      name: ${CLUSTER_NAME}-vsphere-credentials
    - kind: ConfigMap
      name: ${CLUSTER_NAME}-cloud-provider
---
# csi-vsphere.conf needs both backslashes and double quotes escaped, but clusterctl can replace only one of them
# in a value. Each variable escapes the more likely one. The release adds a check that refuses the other.
apiVersion: v1
kind: Secret
type: addons.cluster.x-k8s.io/resource-set
metadata:
  name: ${CLUSTER_NAME}-vsphere-credentials
stringData:
  cloud-provider: |
    apiVersion: v1
    kind: Secret
    metadata:
      name: cloud-provider-vsphere-credentials
      namespace: kube-system
    stringData:
      "${VSPHERE_SERVER}.username": ${VSPHERE_USERNAME}
      "${VSPHERE_SERVER}.password": ${VSPHERE_PASSWORD}
  storage-driver: |
    apiVersion: v1
    kind: Namespace
    metadata:
      name: vmware-system-csi
    ---
    apiVersion: v1
    kind: Secret
    metadata:
      name: vsphere-config-secret
      namespace: vmware-system-csi
    stringData:
      csi-vsphere.conf: |
        [Global]
        thumbprint = "${VSPHERE_TLS_THUMBPRINT}"

        [VirtualCenter "${VSPHERE_SERVER}"]
        datacenters = "${VSPHERE_DATACENTER//"/\"}"
        user = "${VSPHERE_USERNAME//\\/\\\\}"
        password = "${VSPHERE_PASSWORD//"/\"}"
