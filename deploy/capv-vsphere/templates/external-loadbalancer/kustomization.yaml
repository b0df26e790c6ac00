# The control plane's address is a load balancer of yours.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - cluster.yaml
  - ../parts/cluster-nodes
  - ../parts/addons
