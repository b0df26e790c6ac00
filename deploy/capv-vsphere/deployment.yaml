apiVersion: apps/v1
kind: Deployment
metadata:
  name: capv-controller-manager
  labels:
    control-plane: controller-manager
spec:
  replicas: 1
  selector:
    matchLabels:
      control-plane: controller-manager
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: keelson
        control-plane: controller-manager
    spec:
      serviceAccountName: capv-manager
      # Longer than --shutdown-timeout, so that running reconciles can finish and the lease is released.
      terminationGracePeriodSeconds: 30
      # runAsUser is not set. OpenShift assigns a user from the namespace's range, and refuses any other.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: node-role.kubernetes.io/control-plane
          effect: NoSchedule
        - key: node-role.kubernetes.io/master
          effect: NoSchedule
      containers:
        - name: manager
          image: registry.example/keelson/capv-vsphere:v1.19.0
          args:
            - --leader-elect
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          volumeMounts:
            # Mount the whole directory. A file that is mounted by subPath is not updated when the password changes.
            - name: manager-bootstrap-credentials
              mountPath: /etc/capv
              readOnly: true
            - name: cert
              mountPath: /tmp/k8s-webhook-server/serving-certs
              readOnly: true
          ports:
            - name: webhook-server
              containerPort: 9443
            - name: healthz
              containerPort: 9440
            - name: metrics
              containerPort: 8443
          livenessProbe:
            httpGet:
              path: /healthz
              port: healthz
          readinessProbe:
            httpGet:
              path: /readyz
              port: healthz
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
      volumes:
        - name: manager-bootstrap-credentials
          secret:
            secretName: capv-manager-bootstrap-credentials
            # The default credentials are not needed if every cluster has an identityRef.
            optional: true
        - name: cert
          secret:
            secretName: capv-webhook-service-cert
