# It names no number of replicas, since keda.yaml decides that.
apiVersion: apps/v1
kind: Deployment
metadata: {name: qitos-worker, namespace: qitos}
spec:
  # The new version's pods are ready before any old one drains, which can take ten minutes.
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels: {app: qitos-worker}
  template:
    metadata:
      labels: {app: qitos-worker}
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
        - name: worker
          image: qitos:local  # Replace it with the name that you pushed deploy/Dockerfile under.
          args: [worker, --concurrency, "64", --sandbox-slots, "2", --grace, "600", --log-format, json,
            --metrics-host, 0.0.0.0, --metrics-port, "9464"]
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
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 5Gi}  # Two programs of 2 GiB, and the worker.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The default seccomp profile allows pidfd_getfd, which the sandbox needs, only with this.
            capabilities: {drop: [ALL], add: [SYS_PTRACE]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: home, mountPath: /var/lib/qitos}
            - {name: cache, mountPath: /var/cache/qitos}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 10Gi}}
        - {name: home, emptyDir: {}}
        # 4 GiB of cached files, the checkouts in use, and prepared environments.
        - {name: cache, emptyDir: {sizeLimit: 20Gi}}
