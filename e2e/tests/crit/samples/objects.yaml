# Objects with the Go controller's fields alone.
apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
kind: CritControlPlane
metadata: {name: alpha}
spec:
  replicas: 1
  version: v1.18.10
  infrastructureTemplate:
    {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha3, kind: DockerMachineTemplate, name: alpha, namespace: other}
  critConfigSpec:
    config: "{apiVersion: crit.sh/v1alpha2, kind: ControlPlaneConfiguration}"
    files: [{path: /etc/motd, content: aGk=, encoding: base64, permissions: "0644"}]
    postCritCommands: [sync]
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha2
kind: CritConfigTemplate
metadata: {name: alpha}
spec:
  template:
    spec:
      config: "{apiVersion: crit.sh/v1alpha2, kind: WorkerConfiguration}"
      ntp: {enabled: false}
      users: [{name: ops, inactive: false, sshAuthorizedKeys: [ssh-ed25519 AAAA]}]
