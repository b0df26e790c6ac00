# The node templates of a ClusterClass.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namePrefix: ${CLUSTER_CLASS_NAME:=vsphere}-

resources:
  - ../nodes

patches:
  - target: {kind: KubeadmControlPlane}
    options: {allowKindChange: true}
    patch: |-
      - {op: replace, path: /kind, value: KubeadmControlPlaneTemplate}
      - {op: add, path: /spec/template, value: {spec: {}}}
      - {op: move, from: /spec/kubeadmConfigSpec, path: /spec/template/spec/kubeadmConfigSpec}
      - {op: remove, path: /spec/machineTemplate}
      - {op: remove, path: /spec/replicas}
      - {op: remove, path: /spec/version}
