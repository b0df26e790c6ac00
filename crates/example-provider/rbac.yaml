# A real provider keeps this file in deploy/<name>/, with its bindings and its leader election role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: example-provider
rules:
  - apiGroups: [example.com]
    resources: [servers]
    verbs: [get, list, watch, patch]
  - apiGroups: [example.com]
    resources: [servers/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
