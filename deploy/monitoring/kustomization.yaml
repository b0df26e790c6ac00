# For the Prometheus Operator. Add it to the `components` of an overlay that sets the provider's `namespace`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - scraping.yaml
  - alerts.yaml
