# The OpenAI-compatible endpoint. Its pods keep nothing: the orchestrators drive the runs.
apiVersion: v1
kind: Service
metadata: {name: serve, namespace: qitos}
spec:
  selector: {app: qitos-serve}
  ports: [{port: 8766}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: qitos-serve, namespace: qitos}
spec:
  replicas: 2
  selector:
    matchLabels: {app: qitos-serve}
  template:
    metadata:
      labels: {app: qitos-serve}
    spec:
      terminationGracePeriodSeconds: 630  # Longer than --grace.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: qitos:local  # Replace it with the name that you pushed deploy/Dockerfile under.
          args: [serve, --detach, --grace, "600", --host, 0.0.0.0, --port, "8766",
            --server-name, serve, --server-name, serve.qitos]
          envFrom: [{secretRef: {name: qitos}}]  # Also QITOS_SERVE_TOKEN.
          env:
            - {name: QITOS_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379/0"}
          ports: [{name: http, containerPort: 8766}]
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          livenessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 60
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {}}]
