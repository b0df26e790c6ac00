# The bootstrap controller of the base, without the control-plane controller. It keeps the Go provider's namespace, names and lease.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../crit-controlplane

components:
  - ../diagnostics

labels:
  - pairs:
      cluster.x-k8s.io/provider: bootstrap-crit

patches:
  - target: {kind: CustomResourceDefinition, name: critcontrolplanes.*}
    patch: '{$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}'
  - target: {kind: ClusterRole.*, name: cabpc-controlplane-.*}
    patch: '{$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}'
  - target: {kind: Deployment}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=bootstrap
