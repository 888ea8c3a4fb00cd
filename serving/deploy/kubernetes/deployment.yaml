# Needs the secret `tabcap-keys` (docs/operations.md has the command) and a repository in the claim `tabcap-models`.
# For GPUs, use the image from ../Dockerfile and add `nvidia.com/gpu: 1` to the limits.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tabcap
spec:
  selector:
    matchLabels: {app: tabcap}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: tabcap}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would fill the environment with TABCAP_ variables
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tabcap
          image: tabcap:0.2.0
          envFrom:
            - secretRef: {name: tabcap-keys}
          env:
            # A CPU limit does not hide the node's other cores from ONNX Runtime.
            - name: TABCAP_THREADS
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The ports open only once the model has answered a real request.
          startupProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # The launcher restores its own stages, so this asks only whether it is there.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]  # until the pod has left the Service
          resources:
            # Shared memory counts towards the limit, and a deployment holds two versions for a moment.
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 5Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: tabcap-models}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
        - name: temporary
          emptyDir: {}
---
# Shared, so that a new pod starts on the version that was last deployed.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tabcap-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tabcap
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tabcap}
