# One daemon on SQLite: see docs/how-to/deploy.md.
# It needs a Secret, with WEB_TOKEN, ALERT_URL and your keys in the file:
#   kubectl create secret generic tiercron --from-file=.env
apiVersion: v1
kind: ConfigMap
metadata:
  name: tiercron
data:
  tiercron.yaml: |
    timezone: UTC
    model: openrouter/openai/gpt-6-luna
    targets:
      ops: ${ALERT_URL}
    web:
      listen: 0.0.0.0:8642
      token: ${WEB_TOKEN}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tiercron-jobs
data:
  alive.yaml: |
    schedule: "0 8 * * mon"
    command: echo tiercron is running
    deliver: [ops]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tiercron
spec:
  accessModes: [ReadWriteOnce] # Block storage: SQLite does not work on NFS.
  resources:
    requests: {storage: 5Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tiercron
spec:
  replicas: 1
  strategy: {type: Recreate} # One daemon to a SQLite home.
  selector:
    matchLabels: {app: tiercron}
  template:
    metadata:
      labels: {app: tiercron}
    spec:
      terminationGracePeriodSeconds: 45 # The daemon gives running jobs 30 seconds to finish.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch # Or each start opens the database to the group.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tiercron
          image: registry.example/tiercron:0.2.0 # Yours, built from deploy/container/Dockerfile.
          ports:
            - {name: web, containerPort: 8642}
          startupProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /healthz, port: web}
            timeoutSeconds: 5
          # Ten minutes: /healthz also fails while the database is away, and a restart then
          # would lose the results that the daemon holds for it.
          livenessProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 20
          resources:
            requests: {cpu: 50m, memory: 192Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Without subPath, so that edits arrive in the running pod.
            - {name: home, mountPath: /tiercron, readOnly: true}
            - {name: jobs, mountPath: /tiercron/jobs, readOnly: true}
            - {name: data, mountPath: /tiercron/state, subPath: state}
            - {name: data, mountPath: /tiercron/out, subPath: out}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: home
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: tiercron}
              - secret: {name: tiercron}
        - name: jobs
          configMap: {name: tiercron-jobs}
        - name: data
          persistentVolumeClaim: {claimName: tiercron}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: tiercron
spec:
  selector: {app: tiercron}
  ports:
    - {name: web, port: 8642, targetPort: web}
