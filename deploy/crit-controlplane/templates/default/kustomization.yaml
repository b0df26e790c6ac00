# A cluster that crit bootstraps, with etcd run by e2d, on Equinix Metal.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../../capp-packet/templates/parts/metal
  - crit.yaml

configMapGenerator:
  - name: crit
    files: [install-crit=install-crit.sh, start-e2d=start-e2d.sh]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}

patches:
  - target: {kind: Cluster}
    patch: '- {op: replace, path: /spec/controlPlaneRef/kind, value: CritControlPlane}'
  - target: {kind: MachineDeployment}
    patch: '- {op: replace, path: /spec/template/spec/bootstrap/configRef/kind, value: CritConfigTemplate}'

replacements:
  - source: {kind: ConfigMap, name: metal, fieldPath: data.prepare-host}
    targets:
      - select: {kind: CritControlPlane}
        fieldPaths: ['spec.critConfigSpec.files.[path=/opt/cluster/prepare-host].content']
      - select: {kind: CritConfigTemplate}
        fieldPaths: ['spec.template.spec.files.[path=/opt/cluster/prepare-host].content']
  - source: {kind: ConfigMap, name: crit, fieldPath: data.install-crit}
    targets:
      - select: {kind: CritControlPlane}
        fieldPaths: ['spec.critConfigSpec.files.[path=/opt/cluster/install-crit].content']
      - select: {kind: CritConfigTemplate}
        fieldPaths: ['spec.template.spec.files.[path=/opt/cluster/install-crit].content']
  - source: {kind: ConfigMap, name: crit, fieldPath: data.start-e2d}
    targets:
      - select: {kind: CritControlPlane}
        fieldPaths: ['spec.critConfigSpec.files.[path=/opt/cluster/start-e2d].content']
  - source: {kind: ConfigMap, name: metal, fieldPath: data.install-cpem}
    targets:
      - select: {kind: CritControlPlane}
        fieldPaths: ['spec.critConfigSpec.files.[path=/opt/cluster/install-cpem].content']
  - source: {kind: ConfigMap, name: metal, fieldPath: data.hold-endpoint}
    targets:
      - select: {kind: CritControlPlane}
        fieldPaths: ['spec.critConfigSpec.files.[path=/opt/cluster/hold-endpoint].content']
