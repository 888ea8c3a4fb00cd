# Needs prometheus-adapter, installed with ../prometheus/adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tabcap
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tabcap}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: tabcap_queue_seconds}
        target: {type: AverageValue, averageValue: 500m}
  behavior:
    scaleUp:
      # Clients find a new pod within two minutes; until then its effect cannot be seen.
      policies: [{type: Pods, value: 2, periodSeconds: 180}]
    scaleDown:
      stabilizationWindowSeconds: 600
