# The API server converts between v1beta1 and v1beta2 through this Service. cert-manager issues its
# certificate, and writes the CA into the CRDs. The names are the Go provider's.
apiVersion: v1
kind: Service
metadata:
  name: capv-webhook-service
spec:
  selector:
    # Only this label tells our pod from the Go provider's during a takeover.
    app.kubernetes.io/part-of: keelson
  ports:
    - port: 443
      targetPort: webhook-server
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: capv-selfsigned-issuer
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: capv-serving-cert
spec:
  dnsNames:
    - capv-webhook-service.capv-system.svc
    - capv-webhook-service.capv-system.svc.cluster.local
  issuerRef:
    kind: Issuer
    name: capv-selfsigned-issuer
  secretName: capv-webhook-service-cert
