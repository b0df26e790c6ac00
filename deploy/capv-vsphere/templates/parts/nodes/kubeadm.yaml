apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: control-plane
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: ${KUBERNETES_VERSION}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: VSphereMachineTemplate
        name: ${CLUSTER_NAME}-control-plane
  kubeadmConfigSpec:
    clusterConfiguration:
      controllerManager:
        extraArgs:
          - {name: cloud-provider, value: external}
    initConfiguration:
      nodeRegistration:
        name: "{{ local_hostname }}"
        kubeletExtraArgs:
          - {name: cloud-provider, value: external}
    joinConfiguration:
      nodeRegistration:
        name: "{{ local_hostname }}"
        kubeletExtraArgs:
          - {name: cloud-provider, value: external}
    files:
      - {path: /opt/cluster/name-host, permissions: "0700", content: script}
      - {path: /opt/cluster/prepare-kube-vip, permissions: "0700", content: script}
      - {path: /opt/cluster/install-csi, permissions: "0700", content: script}
    preKubeadmCommands:
      - /opt/cluster/name-host "{{ local_hostname }}"
      - /opt/cluster/prepare-kube-vip
    postKubeadmCommands:
      - /opt/cluster/install-csi
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: worker
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ local_hostname }}"
          kubeletExtraArgs:
            - {name: cloud-provider, value: external}
      files:
        - {path: /opt/cluster/name-host, permissions: "0700", content: script}
      preKubeadmCommands:
        - /opt/cluster/name-host "{{ local_hostname }}"
