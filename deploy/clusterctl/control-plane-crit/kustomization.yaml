# The control-plane controller of the base. It shares no object with bootstrap-crit, because clusterctl upgrades
# and deletes a provider's objects by label.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: cacpc-system

resources:
  - ../../crit-controlplane

components:
  - ../diagnostics

labels:
  - includeSelectors: true
    pairs:
      cluster.x-k8s.io/provider: control-plane-crit

patches:
  - target: {kind: CustomResourceDefinition, name: critconfig.*}
    patch: '{$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}'
  - target: {kind: ClusterRole.*, name: cabpc-bootstrap-.*}
    patch: '{$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}'
  - target: {kind: Deployment}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=controlplane
  - target: {kind: Deployment, name: cabpc-controller-manager}
    patch: '- {op: replace, path: /metadata/name, value: cacpc-controller-manager}'
  - target: {kind: ClusterRole, name: cabpc-process-role}
    patch: '- {op: replace, path: /metadata/name, value: cacpc-process-role}'
  - target: {kind: ClusterRoleBinding, name: cabpc-process-rolebinding}
    patch: '- {op: replace, path: /metadata/name, value: cacpc-process-rolebinding}'
  - target: {kind: ClusterRoleBinding, name: cacpc-process-rolebinding}
    patch: '- {op: replace, path: /roleRef/name, value: cacpc-process-role}'
