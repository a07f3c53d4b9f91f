# Two nodes and two workers, for Kubernetes 1.30 or later and a MySQL that you already run.
# The steps are in ../how-to/production.md. Traffic between pods is plain HTTP: give outside callers TLS at an ingress.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orbit-node
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: orbit-node}
  template:
    metadata:
      labels: {app: orbit-node}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20 # The pause before SIGTERM, and over 10 s after it
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: orbit-node}
      containers:
        - name: node
          image: orbit:0.1.0
          command: [orbit, serve, --listen, "0.0.0.0:8420", --advertise, "http://$(POD_IP):8420", --behind-proxy]
          args: [--log-format, json]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: ORBIT_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: orbit, key: database-url}
          ports:
            - {name: http, containerPort: 8420}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # Not /readyz, which fails on every node while MySQL is down. Restarting them would not help.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Lets the service stop sending connections first
          resources:
            requests: {cpu: "1", memory: 1536Mi}
            limits: {memory: 1536Mi} # Above --memory, which is 1 GiB and an estimate
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: orbit
spec:
  selector: {app: orbit-node}
  ports:
    - {name: http, port: 8420, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: orbit-node
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: orbit-node}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop-worker}
  template:
    metadata:
      labels: {app: shop-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 75 # Longer than --grace
      containers:
        - name: worker
          image: shop:1 # Your app, in an image that begins with FROM orbit:0.1.0
          command: [orbit, worker, "shop:app", --grace, 60s]
          args: [--log-format, json]
          env:
            - name: ORBIT_URL
              value: http://orbit:8420
            - name: ORBIT_TOKEN
              valueFrom:
                secretKeyRef: {name: orbit, key: worker-token}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
