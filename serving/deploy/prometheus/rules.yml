# docs/operations.md says what to do for each alert.
groups:
  - name: tabcap
    rules:
      - alert: TabcapDown
        expr: up{job="tabcap"} == 0 or absent(up{job="tabcap"})
        for: 1m
        labels: {severity: page}
        annotations:
          summary: A replica does not answer, or there is none.

      - alert: TabcapNotReady
        expr: tabcap_ready == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A replica has not recovered from a fault.

      - alert: TabcapRestarting
        expr: sum by (instance) (increase(tabcap_restarts_total[30m])) > 2.5
        labels: {severity: page}
        annotations:
          summary: A replica's stages keep dying or hanging.

      - alert: TabcapServerErrors
        expr: tabcap:request_share:rate5m{cause="internal"} > 0.01
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over 1% of requests fail inside a stage.

      - alert: TabcapOverloaded
        expr: tabcap:request_share:rate5m{cause="overloaded"} > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Over 5% of requests are refused for lack of room.

      - alert: TabcapSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(tabcap_request_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: One request in twenty takes over 10 s.

      - alert: TabcapStalledUploads
        expr: avg_over_time(tabcap_stalled_uploads[10m]) > 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Requests keep stopping part-way through their upload.

      - alert: TabcapBadRequests
        expr: sum(tabcap:request_share:rate5m{cause!~"overloaded|unavailable|internal|abandoned|deadline"}) > 0.2
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Over 20% of requests have bad input or a bad key.

      - alert: TabcapDrift
        expr: >-
          (tabcap:confidence:mean1h offset 1d - tabcap:confidence:mean1h > 0.1
            or sum(rate(tabcap_warnings_total{code="unfamiliar_pair"}[1h])) / sum(rate(tabcap_score_count[1h])) > 0.2)
          and sum(increase(tabcap_score_count[1h])) > 100
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Confidence has fallen since yesterday, or many pairs are unfamiliar.

      - alert: TabcapMixedVersions
        expr: count(count by (fingerprint) (tabcap_model_info)) > 1
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Replicas serve different models.

      # The second half is for a `tabcap watch` that has stopped, and so reports nothing.
      - alert: TabcapCameraDown
        expr: tabcap_watch_camera_up == 0 or (max_over_time(tabcap_watch_camera_up[1d]) unless tabcap_watch_camera_up)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A camera is not being watched.

      - alert: TabcapEventsUndelivered
        expr: tabcap_watch_undelivered_events > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: A camera's events do not reach the webhook or the broker.

      - alert: TabcapCameraDiskFull
        expr: tabcap_watch_disk_full == 1
        labels: {severity: page}
        annotations:
          summary: "A camera's disk is full: its events are sent, but not stored."

  - name: tabcap-records
    rules:
      - record: tabcap:request_share:rate5m
        expr: >-
          sum by (cause) (rate(tabcap_errors_total[5m]))
          / scalar(sum(rate(tabcap_errors_total[5m])) + sum(rate(tabcap_request_seconds_count[5m])))

      - record: tabcap:confidence:mean1h
        expr: sum(rate(tabcap_confidence_sum[1h])) / sum(rate(tabcap_confidence_count[1h]))

      # The mean number of pairs that a replica has in hand. The autoscaler reads this: it rises with the load on any
      # hardware, whereas the queue time stays low when clients wait for answers before they send more.
      - record: tabcap:pending_pairs:mean1m
        expr: rate(tabcap_pending_pair_seconds_total[1m])

      # The seconds that a request waits in all the stages' queues; 0 when idle.
      - record: tabcap:queue_seconds:mean1m
        expr: >-
          sum without (model, version) (rate(nv_inference_queue_duration_us{job="tabcap", model!~"tabcap.*"}[1m])) / 1e6
          / clamp_min(rate(tabcap_request_seconds_count[1m]), 0.001)
