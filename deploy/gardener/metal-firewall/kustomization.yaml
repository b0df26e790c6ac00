# The Helm chart's only template. gardenlet creates the namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: '{{ .Release.Namespace }}'

resources:
  - ../../metal-firewall

patches:
  - target: {kind: Namespace}
    patch: '{$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}'
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: metal-firewall
        namespace: extension-metal-firewall
      spec:
        template:
          spec:
            containers:
              - name: manager
                env:
                  - {name: FIREWALL_MODE, value: '{{ .Values.mode }}', valueFrom: null}
