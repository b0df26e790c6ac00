# What the tests in e2e/install need in order to start this provider from its manifests.
provider: metal-firewall
objects:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: metal-firewall, namespace: extension-metal-firewall}
    data: {mode: managed}
foreignKinds:
  - {apiVersion: core.gardener.cloud/v1, kind: ControllerDeployment, scope: Cluster}
  - {apiVersion: core.gardener.cloud/v1beta1, kind: ControllerRegistration, scope: Cluster}
  - {apiVersion: extensions.gardener.cloud/v1alpha1, kind: Cluster, scope: Cluster}
  - {apiVersion: extensions.gardener.cloud/v1alpha1, kind: Infrastructure, scope: Namespaced}
