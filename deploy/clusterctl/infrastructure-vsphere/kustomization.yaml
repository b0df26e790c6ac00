apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../capv-vsphere
  - credentials.yaml

components:
  - ../diagnostics

patches:
  - target: {kind: Deployment}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --feature-gates=NodeAntiAffinity=${EXP_NODE_ANTI_AFFINITY:=false}
