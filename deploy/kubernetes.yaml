# Three nodes before the Service `api`. It needs Kubernetes 1.30 and the Secret that docs/install.md makes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate
data:
  policy.yaml: |
    listen: 0.0.0.0:8080
    upstream: http://api:3000
    workers: 2
    # The kubelet probes from outside the pod. The Service leaves this port out.
    admin:
      listen: 0.0.0.0:9090
      token: ${TIDEGATE_ADMIN_TOKEN}
    store:
      url: ${STORE_URL}
      secret: ${STORE_SECRET}
      nodes: 3
    database: ${DATABASE_URL}
    # Behind an ingress, name its addresses, or all its clients count as one.
    # identity: {trusted_proxies: [10.0.8.0/24]}
    clients:
      drain_timeout: 25s
    limits:
      per-address: 100/min
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate
spec:
  replicas: 3
  selector:
    matchLabels: {app: tidegate}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: tidegate}
    spec:
      # The pause before the signal, the policy's `drain_timeout`, and time to write out usage and logs.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tidegate
          image: tidegate:0.1.0
          args: [serve, -c, /etc/tidegate/policy.yaml]
          env:
            - name: TIDEGATE_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: tidegate, key: admin-token}}
            - name: STORE_URL
              valueFrom: {secretKeyRef: {name: tidegate, key: store-url}}
            - name: STORE_SECRET
              valueFrom: {secretKeyRef: {name: tidegate, key: store-secret}}
            - name: DATABASE_URL
              valueFrom: {secretKeyRef: {name: tidegate, key: database-url}}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the port at once, so the pod must leave the Service first.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder, because a file mounted by `subPath` is never updated.
            - {name: policy, mountPath: /etc/tidegate, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: tidegate}
---
apiVersion: v1
kind: Service
metadata:
  name: tidegate
spec:
  selector: {app: tidegate}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidegate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tidegate}
