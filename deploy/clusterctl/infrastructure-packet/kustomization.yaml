apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../capp-packet
  - credentials.yaml

components:
  - ../diagnostics
