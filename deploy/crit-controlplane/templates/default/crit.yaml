apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
kind: CritControlPlane
metadata:
  name: ${CLUSTER_NAME}-control-plane
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: ${KUBERNETES_VERSION}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: PacketMachineTemplate
        name: ${CLUSTER_NAME}-control-plane
  critConfigSpec:
    config: |
      apiVersion: crit.sh/v1alpha2
      kind: ControlPlaneConfiguration
      etcd:
        endpoints: ["https://127.0.0.1:2379"]
    files:
      - {path: /opt/cluster/prepare-host, permissions: "0700", content: script}
      - {path: /opt/cluster/install-crit, permissions: "0700", content: script}
      - {path: /opt/cluster/start-e2d, permissions: "0700", content: script}
      - {path: /opt/cluster/install-cpem, permissions: "0700", content: script}
      - {path: /opt/cluster/hold-endpoint, permissions: "0700", content: script}
    preCritCommands:
      - /opt/cluster/prepare-host
      - /opt/cluster/install-crit
      - /opt/cluster/start-e2d
      - /opt/cluster/hold-endpoint
    postCritCommands:
      - /opt/cluster/install-cpem move-endpoint
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha2
kind: CritConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-worker-a
spec:
  template:
    spec:
      config: |
        apiVersion: crit.sh/v1alpha2
        kind: WorkerConfiguration
      files:
        - {path: /opt/cluster/prepare-host, permissions: "0700", content: script}
        - {path: /opt/cluster/install-crit, permissions: "0700", content: script}
      preCritCommands:
        - /opt/cluster/prepare-host
        - /opt/cluster/install-crit
