# The parts of a clusterctl template that reach the provider.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: PacketCluster
metadata: {name: "${CLUSTER_NAME}"}
spec: {projectID: "${PROJECT_ID}", metro: "${METRO}", vipManager: KUBE_VIP}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: PacketMachineTemplate
metadata: {name: "${CLUSTER_NAME}-nodes"}
spec:
  template:
    spec: {os: "${NODE_OS:=debian_12}", machineType: "${WORKER_NODE_TYPE}", sshKeys: ["${SSH_KEY}"], tags: []}
---
kind: KubeadmControlPlane
spec:
  kubeadmConfigSpec:
    preKubeadmCommands:
      - |
        join --node '{{ `{{ v1.instance_id }}` }}' --at {{ .controlPlaneEndpoint }} <"$${HOME}/in" &
        echo '{"key": "{{ .apiKey }}", "release": {"name": "{{ .kubernetesVersion }}"}}'
---
kind: KubeadmConfigTemplate
spec:
  template:
    spec:
      preKubeadmCommands:
        - install {{ .kubernetesVersion }} --node {{ `{{ v1.instance_id }}` }}
