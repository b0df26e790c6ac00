apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereMachineTemplate
metadata:
  name: control-plane
spec:
  template:
    spec:
      template: ${VSPHERE_TEMPLATE}
      cloneMode: linkedClone
      server: ${VSPHERE_SERVER}
      datacenter: ${VSPHERE_DATACENTER}
      folder: ${VSPHERE_FOLDER:=""}
      resourcePool: ${VSPHERE_RESOURCE_POOL:=""}
      datastore: ${VSPHERE_DATASTORE:=""}
      storagePolicyName: ${VSPHERE_STORAGE_POLICY:=""}
      os: Linux
      numCPUs: 2
      memoryMiB: 8192
      diskGiB: 25
      powerOffMode: trySoft
      network:
        devices:
          - networkName: ${VSPHERE_NETWORK}
            dhcp4: true
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereMachineTemplate
metadata:
  name: worker
spec: {}
