# A StatefulSet, because each orchestrator keeps the history of the runs that it drove.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: qitos-orchestrator, namespace: qitos}
spec:
  serviceName: qitos-orchestrator
  replicas: 2
  selector:
    matchLabels: {app: qitos-orchestrator}
  template:
    metadata:
      labels: {app: qitos-orchestrator}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 630  # Longer than --grace.
      shareProcessNamespace: true  # So that process 1 is the pod's own, which reaps orphans.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: orchestrator
          image: qitos:local  # Replace it with the name that you pushed deploy/Dockerfile under.
          args: [orchestrator, --grace, "600", --log-format, json, --metrics-host, 0.0.0.0, --metrics-port, "9464"]
          envFrom: [{secretRef: {name: qitos}}]  # Also QITOS_STORE and its AWS variables.
          env:
            - {name: QITOS_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379/0"}
          ports: [{name: metrics, containerPort: 9464}]
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
          # Not /healthz: a restart while Redis is away would lose replies that were paid for.
          livenessProbe:
            tcpSocket: {port: metrics}
            initialDelaySeconds: 60
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: history, mountPath: /var/lib/qitos}
            - {name: cache, mountPath: /var/cache/qitos}
      volumes: [{name: tmp, emptyDir: {}}, {name: cache, emptyDir: {sizeLimit: 20Gi}}]
  volumeClaimTemplates:
    - metadata: {name: history}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
