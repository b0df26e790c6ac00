# Only the ClusterClass, under the name in CLUSTER_CLASS_NAME. Apply it before the topology flavor if that name
# is not "vsphere". clusterctl adds a missing class by itself only if a file of the release is named after it.
# The topology flavor cannot include the class, because that would overwrite an existing class of the same name.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../clusterclass-vsphere
