# What the tests in e2e/install need in order to start this provider from its manifests.
provider: crit-controlplane
controllerLabels:
  critconfig: bootstrap-crit
  critcontrolplane: control-plane-crit
