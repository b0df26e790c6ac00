# The nodes of a cluster that has no ClusterClass.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namePrefix: ${CLUSTER_NAME}-

resources:
  - ../nodes

patches:
  - target: {kind: KubeadmControlPlane}
    patch: |-
      - op: add
        path: /spec/kubeadmConfigSpec/users
        value:
          - name: capv
            sudo: ALL=(ALL) NOPASSWD:ALL
            sshAuthorizedKeys: ["${VSPHERE_SSH_AUTHORIZED_KEY:=}"]
  - target: {kind: KubeadmConfigTemplate}
    patch: |-
      - op: add
        path: /spec/template/spec/users
        value:
          - name: capv
            sudo: ALL=(ALL) NOPASSWD:ALL
            sshAuthorizedKeys: ["${VSPHERE_SSH_AUTHORIZED_KEY:=}"]
