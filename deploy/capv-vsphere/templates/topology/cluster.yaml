apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
  labels:
    cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
spec:
  clusterNetwork:
    pods:
      cidrBlocks: ["${POD_CIDR:=192.168.0.0/16}"]
  topology:
    classRef:
      name: ${CLUSTER_CLASS_NAME:=vsphere}
    version: ${KUBERNETES_VERSION}
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT}
    workers:
      machineDeployments:
        - name: md-0
          class: ${CLUSTER_CLASS_NAME:=vsphere}-worker
          replicas: ${WORKER_MACHINE_COUNT}
    variables:
      - name: kubeVipPodManifest
        value: pod
      - name: controlPlaneIpAddr
        value: ${CONTROL_PLANE_ENDPOINT_IP}
      - name: controlPlanePort
        value: ${CONTROL_PLANE_ENDPOINT_PORT:=6443}
      - name: infraServer
        value:
          url: ${VSPHERE_SERVER}
          thumbprint: ${VSPHERE_TLS_THUMBPRINT}
      - name: credsSecretName
        value: ${CLUSTER_NAME}
      - name: sshKey
        value: ${VSPHERE_SSH_AUTHORIZED_KEY}
