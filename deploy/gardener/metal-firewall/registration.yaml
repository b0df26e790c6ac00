# For Gardener v1.96 or later. "With Gardener" in the manual has the form for older versions.
apiVersion: core.gardener.cloud/v1
kind: ControllerDeployment
metadata:
  name: metal-firewall
helm:
  rawChart: ${CHART}
  values:
    # Correct for provider-metal v0.19 or later. Read "Choose the mode" in the manual before you change it.
    mode: external
---
apiVersion: core.gardener.cloud/v1beta1
kind: ControllerRegistration
metadata:
  name: metal-firewall
  annotations:
    security.gardener.cloud/pod-security-enforce: restricted
spec:
  deployment:
    deploymentRefs:
      - name: metal-firewall
  resources:
    # provider-metal's registration stays the primary one, with its infrastructure controller turned off.
    - kind: Infrastructure
      type: metal
      primary: false
