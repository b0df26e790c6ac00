apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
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
  kubeadmConfigSpec:
    clusterConfiguration:
      controllerManager:
        extraArgs:
          - {name: cloud-provider, value: external}
    initConfiguration:
      nodeRegistration:
        kubeletExtraArgs:
          - {name: cloud-provider, value: external}
          - {name: provider-id, value: "equinixmetal://{{ `{{ v1.instance_id }}` }}"}
    joinConfiguration:
      nodeRegistration:
        kubeletExtraArgs:
          - {name: cloud-provider, value: external}
          - {name: provider-id, value: "equinixmetal://{{ `{{ v1.instance_id }}` }}"}
    files:
      - {path: /opt/cluster/prepare-host, permissions: "0700", content: script}
      - {path: /opt/cluster/install-kubeadm, permissions: "0700", content: script}
      - {path: /opt/cluster/install-cpem, permissions: "0700", content: script}
      - {path: /opt/cluster/hold-endpoint, permissions: "0700", content: script}
    preKubeadmCommands:
      - /opt/cluster/prepare-host
      - /opt/cluster/install-kubeadm
      # Only the first host has this file. A joining host must not take the address yet: it reaches the first host there.
      - test ! -e /run/kubeadm/kubeadm.yaml || /opt/cluster/hold-endpoint
    postKubeadmCommands:
      - /opt/cluster/hold-endpoint
      - /opt/cluster/install-cpem move-endpoint
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-worker-a
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs:
            - {name: cloud-provider, value: external}
            - {name: provider-id, value: "equinixmetal://{{ `{{ v1.instance_id }}` }}"}
      files:
        - {path: /opt/cluster/prepare-host, permissions: "0700", content: script}
        - {path: /opt/cluster/install-kubeadm, permissions: "0700", content: script}
      preKubeadmCommands:
        - /opt/cluster/prepare-host
        - /opt/cluster/install-kubeadm
