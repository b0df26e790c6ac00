# The control plane endpoint is a load balancer that the user provides.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - cluster.yaml
  - ../parts/cluster-nodes
  - ../parts/addons
