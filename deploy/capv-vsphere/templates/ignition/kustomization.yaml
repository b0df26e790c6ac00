# Ignition bootstrap data, for Flatcar. Cluster API needs EXP_KUBEADM_BOOTSTRAP_FORMAT_IGNITION=true.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../default

configMapGenerator:
  - name: ignition
    files: [name-host=name-host-from-metadata.sh, flatcar=flatcar.yaml]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}

patches:
  - target: {kind: KubeadmControlPlane}
    patch: |-
      - {op: add, path: /spec/kubeadmConfigSpec/format, value: ignition}
      - {op: replace, path: /spec/kubeadmConfigSpec/users/0/name, value: core}
      - {op: replace, path: /spec/kubeadmConfigSpec/preKubeadmCommands/0, value: /opt/cluster/name-host-from-metadata}
      - {op: remove, path: /spec/kubeadmConfigSpec/initConfiguration/nodeRegistration/name}
      - {op: remove, path: /spec/kubeadmConfigSpec/joinConfiguration/nodeRegistration/name}
      - op: add
        path: /spec/kubeadmConfigSpec/files/-
        value: {path: /opt/cluster/name-host-from-metadata, permissions: "0700", content: script}
      - {op: add, path: /spec/kubeadmConfigSpec/ignition, value: {containerLinuxConfig: {additionalConfig: config}}}
  - target: {kind: KubeadmConfigTemplate}
    patch: |-
      - {op: add, path: /spec/template/spec/format, value: ignition}
      - {op: replace, path: /spec/template/spec/users/0/name, value: core}
      - {op: replace, path: /spec/template/spec/preKubeadmCommands/0, value: /opt/cluster/name-host-from-metadata}
      - {op: remove, path: /spec/template/spec/joinConfiguration/nodeRegistration/name}
      - op: add
        path: /spec/template/spec/files/-
        value: {path: /opt/cluster/name-host-from-metadata, permissions: "0700", content: script}
      - {op: add, path: /spec/template/spec/ignition, value: {containerLinuxConfig: {additionalConfig: config}}}

replacements:
  - source: {kind: ConfigMap, name: ignition, fieldPath: data.name-host}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.files.[path=/opt/cluster/name-host-from-metadata].content']
      - select: {kind: KubeadmConfigTemplate}
        fieldPaths: ['spec.template.spec.files.[path=/opt/cluster/name-host-from-metadata].content']
  - source: {kind: ConfigMap, name: ignition, fieldPath: data.flatcar}
    targets:
      - select: {kind: KubeadmControlPlane}
        fieldPaths: ['spec.kubeadmConfigSpec.ignition.containerLinuxConfig.additionalConfig']
      - select: {kind: KubeadmConfigTemplate}
        fieldPaths: ['spec.template.spec.ignition.containerLinuxConfig.additionalConfig']
