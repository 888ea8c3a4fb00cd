# Helm values for prometheus-adapter. Prometheus must load rules.yml, and scrape the pods' `metrics` port
# as job "tabcap" with the labels `namespace` and `pod`.
rules:
  custom:
    - seriesQuery: 'tabcap:pending_pairs:mean1m{namespace!="", pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: "^.*$", as: tabcap_mean_pending_pairs}
      metricsQuery: "max by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})"
