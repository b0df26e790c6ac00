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
      # The controller creates the ConfigMap of trusted vCenters from these variables. The ConfigMap is not
      # part of the components, because `clusterctl upgrade` would delete it.
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value:
          name: CAPV_INITIAL_VCENTER
          value: ${VSPHERE_SERVER:=""}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value:
          name: CAPV_INITIAL_VCENTER_THUMBPRINT
          value: ${VSPHERE_TLS_THUMBPRINT:=""}
