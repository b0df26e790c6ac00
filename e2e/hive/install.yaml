# What the tests in e2e/install need in order to start this provider from its manifests.
provider: hive-machineset
environment:
  AWS_ENDPOINT_URL: http://127.0.0.1:1
foreignKinds:
  - {apiVersion: hive.openshift.io/v1, kind: ClusterDeployment, scope: Namespaced}
  - {apiVersion: hive.openshift.io/v1, kind: MachinePool, scope: Namespaced}
