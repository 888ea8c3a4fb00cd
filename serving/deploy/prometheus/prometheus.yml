global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # One port gives Triton's own metrics, the stages' and the launcher's.
  - job_name: tabcap
    static_configs:
      - targets: ["tabcap:8002"]

  # `tabcap batch`, `raster`, `camera` and `watch`, when given --metrics-port and a TABCAP_METRICS_HOST that
  # Prometheus can reach. It is down whenever no job runs.
  - job_name: tabcap-jobs
    static_configs:
      - targets: ["host.docker.internal:8003"]
