# One active daemon and one standby. Before applying this, set the image and the rules,
# and create the Secret "unstale" as docs/deployment.md shows.
apiVersion: v1
kind: ConfigMap
metadata:
  name: unstale
data:
  rules.json: |
    {
      "users": ["user:{id}", "user:email:{email|lower}"],
      "orders": ["order:{id}", "user:{user_id}:orders"]
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: unstale
spec:
  replicas: 2
  strategy:
    # A pod with settings that cannot work never gets ready, so the old ones keep running.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: unstale}
  template:
    metadata:
      labels: {app.kubernetes.io/name: unstale}
    spec:
      automountServiceAccountToken: false
      # Else the Service below adds UNSTALE_PORT and the like, which look like mistyped settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: unstale}
      containers:
        - name: unstale
          image: registry.example.com/unstale:0.1.0
          env:
            - {name: UNSTALE_MYSQL_URL_FILE, value: /etc/unstale/secret/mysql-url}
            - {name: UNSTALE_REDIS_URL_FILE, value: /etc/unstale/secret/redis-url}
            - {name: UNSTALE_RULES_FILE, value: /etc/unstale/config/rules.json}
            - {name: UNSTALE_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 9917}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          # No CPU limit: throttling would turn a burst of writes into stale reads.
          # The memory is for one cache. Multiply it if redis-url lists several.
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          # An exit with status 2 then shows its cause and remedy in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Whole directories: a subPath mount would not see a rotated password.
            - {name: secret, mountPath: /etc/unstale/secret, readOnly: true}
            - {name: config, mountPath: /etc/unstale/config, readOnly: true}
      volumes:
        - name: secret
          secret: {secretName: unstale, defaultMode: 0440}
        - name: config
          configMap: {name: unstale}
---
# For /sync, which either pod can answer. Scrape the pods themselves, not this address.
apiVersion: v1
kind: Service
metadata:
  name: unstale
spec:
  selector: {app.kubernetes.io/name: unstale}
  ports:
    - {name: http, port: 9917, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: unstale
spec:
  maxUnavailable: 1
  # Neither pod is ready while MySQL or Redis is down, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: unstale}
