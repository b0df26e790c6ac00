# Makes the specs of templates immutable. A CEL rule in the CRD cannot do this, because it cannot exempt dry runs.
# Cluster API's topology controller detects a change by a dry-run update of the old machine template.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: capv-immutable-templates
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [infrastructure.cluster.x-k8s.io]
        apiVersions: [v1beta2]
        operations: [UPDATE]
        resources: [vsphereclustertemplates, vspheremachinetemplates]
  variables:
    - name: unchanged
      expression: object.?spec.?template.?spec == oldObject.?spec.?template.?spec
    - name: topologyDryRun
      expression: >-
        request.kind.kind == 'VSphereMachineTemplate'
        && request.?dryRun.orValue(false)
        && 'topology.cluster.x-k8s.io/dry-run' in object.metadata.?annotations.orValue({})
  validations:
    - expression: variables.unchanged || variables.topologyDryRun
      message: spec.template.spec is immutable; create a new template and refer to that
      reason: Invalid
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: capv-immutable-templates
spec:
  policyName: capv-immutable-templates
  validationActions: [Deny]
