# Helm values for prometheus-adapter. Prometheus must load rules.yml, and scrape the pods' `metrics` port
# as job "tabcap" with the labels `namespace` and `pod`.
rules:
  custom:
    - seriesQuery: 'tabcap:queue_seconds:mean1m{namespace!="", pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: "^.*$", as: tabcap_queue_seconds}
      metricsQuery: "max by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})"
