# The variables that every Cluster API provider takes.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {kind: Deployment}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --diagnostics-address=${CAPI_DIAGNOSTICS_ADDRESS:=:8443}
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --insecure-diagnostics=${CAPI_INSECURE_DIAGNOSTICS:=false}
