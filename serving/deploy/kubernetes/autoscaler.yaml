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
        metric: {name: tabcap_mean_pending_pairs}
        # A job keeps 16 pairs in flight, so it is given four replicas. On GPUs, use half of export's --max-batch.
        target: {type: AverageValue, averageValue: "4"}
  behavior:
    scaleUp:
      # Clients find a new pod within two minutes; until then its effect cannot be seen.
      policies: [{type: Pods, value: 2, periodSeconds: 180}]
    scaleDown:
      stabilizationWindowSeconds: 600
