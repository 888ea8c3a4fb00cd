apiVersion: 1
providers:
  - name: tabcap
    type: file
    options:
      path: /etc/grafana/dashboards
