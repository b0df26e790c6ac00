apiVersion: v1
kind: Service
metadata:
  name: keelson-metrics
  labels:
    app.kubernetes.io/part-of: keelson
spec:
  selector:
    app.kubernetes.io/part-of: keelson
  ports:
    - name: metrics
      port: 8443
      targetPort: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: keelson
spec:
  selector:
    matchLabels:
      app.kubernetes.io/part-of: keelson
  endpoints:
    - port: metrics
      scheme: https
      # Prometheus's own service account, which must be allowed to get the URL /metrics.
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        # The metrics endpoint has a self-signed certificate.
        insecureSkipVerify: true
