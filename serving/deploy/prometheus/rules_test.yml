# promtool test rules serving/deploy/prometheus/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a replica that stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="tabcap", instance="a"}', values: 1 1 0x5}
      - {series: 'up{job="tabcap-jobs", instance="b"}', values: 0x7}
    alert_rule_test:
      - {eval_time: 1m, alertname: TabcapDown, exp_alerts: []}
      - eval_time: 5m
        alertname: TabcapDown
        exp_alerts:
          - exp_labels: {severity: page, job: tabcap, instance: a}
            exp_annotations: {summary: "A replica does not answer, or there is none."}

  - name: no replica at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: TabcapDown
        exp_alerts:
          - exp_labels: {severity: page, job: tabcap}
            exp_annotations: {summary: "A replica does not answer, or there is none."}

  - name: a quick recovery is quiet, a lasting fault is not
    interval: 1m
    input_series:
      - {series: 'tabcap_ready{instance="a"}', values: 1 0 1 1 0x5}
    alert_rule_test:
      - {eval_time: 3m, alertname: TabcapNotReady, exp_alerts: []}
      - eval_time: 8m
        alertname: TabcapNotReady
        exp_alerts:
          - exp_labels: {severity: page, instance: a}
            exp_annotations: {summary: "A replica has not recovered from a fault."}

  - name: the third restart in half an hour
    interval: 1m
    input_series:
      - {series: 'tabcap_restarts_total{instance="a", cause="died"}', values: 0x5 1x5 2x20}
      - {series: 'tabcap_restarts_total{instance="a", cause="hung"}', values: 0x20 1x10}
    alert_rule_test:
      - {eval_time: 18m, alertname: TabcapRestarting, exp_alerts: []}
      - eval_time: 25m
        alertname: TabcapRestarting
        exp_alerts:
          - exp_labels: {severity: page, instance: a}
            exp_annotations: {summary: "A replica's stages keep dying or hanging."}

  - name: failures inside a stage are not bad requests
    interval: 1m
    input_series:
      - {series: 'tabcap_request_seconds_count', values: 0+100x60}
      - {series: 'tabcap_errors_total{cause="internal"}', values: 0x10 0+50x40}
    alert_rule_test:
      - {eval_time: 10m, alertname: TabcapServerErrors, exp_alerts: []}
      - eval_time: 40m
        alertname: TabcapServerErrors
        exp_alerts:
          - exp_labels: {severity: page, cause: internal}
            exp_annotations: {summary: "Over 1% of requests fail inside a stage."}
      - {eval_time: 40m, alertname: TabcapBadRequests, exp_alerts: []}

  - name: a burst is quiet, lasting overload is not
    interval: 1m
    input_series:
      - {series: 'tabcap_request_seconds_count', values: 0+100x60}
      - {series: 'tabcap_errors_total{cause="overloaded"}', values: 0 500x19 500+20x30}
    alert_rule_test:
      - {eval_time: 15m, alertname: TabcapOverloaded, exp_alerts: []}
      - eval_time: 45m
        alertname: TabcapOverloaded
        exp_alerts:
          - exp_labels: {severity: ticket, cause: overloaded}
            exp_annotations: {summary: "Over 5% of requests are refused for lack of room."}

  - name: bad input pages nobody
    interval: 1m
    input_series:
      - {series: 'tabcap_request_seconds_count', values: 0+100x60}
      - {series: 'tabcap_errors_total{cause="unreadable_image"}', values: 0+5x20 100+50x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: TabcapBadRequests, exp_alerts: []}
      - eval_time: 50m
        alertname: TabcapBadRequests
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "Over 20% of requests have bad input or a bad key."}
      - {eval_time: 50m, alertname: TabcapServerErrors, exp_alerts: []}

  - name: slow answers
    interval: 1m
    input_series:
      - {series: 'tabcap_request_seconds_bucket{le="10"}', values: 0+100x20 2050+50x20}
      - {series: 'tabcap_request_seconds_bucket{le="25"}', values: 0+100x41}
      - {series: 'tabcap_request_seconds_bucket{le="+Inf"}', values: 0+100x41}
    alert_rule_test:
      - {eval_time: 20m, alertname: TabcapSlow, exp_alerts: []}
      - eval_time: 40m
        alertname: TabcapSlow
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "One request in twenty takes over 10 s."}

  - name: confidence falls from 0.9 to 0.7 on the second day
    interval: 5m
    input_series:
      - {series: 'tabcap_score_count', values: 0+100x360}
      - {series: 'tabcap_confidence_count', values: 0+100x360}
      - {series: 'tabcap_confidence_sum', values: 0+90x324 29230+70x35}
    alert_rule_test:
      - {eval_time: 26h, alertname: TabcapDrift, exp_alerts: []}
      - eval_time: 30h
        alertname: TabcapDrift
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "Confidence has fallen since yesterday, or many pairs are unfamiliar."}

  - name: half of the pairs are unfamiliar
    interval: 1m
    input_series:
      - {series: 'tabcap_score_count', values: 0+10x120}
      - {series: 'tabcap_warnings_total{code="unfamiliar_pair"}', values: 0+5x120}
    alert_rule_test:
      - {eval_time: 5m, alertname: TabcapDrift, exp_alerts: []}
      - eval_time: 2h
        alertname: TabcapDrift
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "Confidence has fallen since yesterday, or many pairs are unfamiliar."}

  - name: a rollout that stops half-way
    interval: 1m
    input_series:
      - {series: 'tabcap_model_info{instance="a", fingerprint="old"}', values: 1x40}
      - {series: 'tabcap_model_info{instance="b", fingerprint="new"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 10m, alertname: TabcapMixedVersions, exp_alerts: []}
      - eval_time: 35m
        alertname: TabcapMixedVersions
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "Replicas serve different models."}

  - name: one stalled upload is quiet, and many that last are not
    interval: 1m
    input_series:
      - {series: 'tabcap_stalled_uploads{instance="a"}', values: 0x10 1x2 0x10}
      - {series: 'tabcap_stalled_uploads{instance="b"}', values: 0x10 8x12}
    alert_rule_test:
      - eval_time: 20m
        alertname: TabcapStalledUploads
        exp_alerts:
          - exp_labels: {severity: ticket, instance: b}
            exp_annotations: {summary: "Requests keep stopping part-way through their upload."}

  - name: the autoscaler sees the 8 pairs that a job keeps at each of two replicas, and 0 when idle
    interval: 15s
    input_series:
      - {series: 'tabcap_pending_pair_seconds_total{pod="a"}', values: 0+120x20 2400x20}
    promql_expr_test:
      - expr: round(tabcap:pending_pairs:mean1m)
        eval_time: 4m
        exp_samples: [{labels: '{pod="a"}', value: 8}]
      - expr: round(tabcap:pending_pairs:mean1m)
        eval_time: 9m
        exp_samples: [{labels: '{pod="a"}', value: 0}]

  - name: queue time adds up the stages, and is 0 when idle
    interval: 15s
    input_series:
      - {series: 'nv_inference_queue_duration_us{job="tabcap", pod="a", model="encoder_v1"}', values: 0+3000000x20 60000000x20}
      - {series: 'nv_inference_queue_duration_us{job="tabcap", pod="a", model="decoder_v1"}', values: 0+2000000x20 40000000x20}
      - {series: 'tabcap_request_seconds_count{job="tabcap", pod="a"}', values: 0+10x20 200x20}
    promql_expr_test:
      - expr: round(tabcap:queue_seconds:mean1m, 0.5)
        eval_time: 4m
        exp_samples: [{labels: '{job="tabcap", pod="a"}', value: 0.5}]
      - expr: round(tabcap:queue_seconds:mean1m, 0.5)
        eval_time: 9m
        exp_samples: [{labels: '{job="tabcap", pod="a"}', value: 0}]

  - name: a camera that is back within a minute is quiet, and one that stays lost or whose watcher stops is not
    interval: 1m
    input_series:
      - {series: 'tabcap_watch_camera_up{camera="gate"}', values: 1x8 0 1x5}
      - {series: 'tabcap_watch_camera_up{camera="yard"}', values: 1x5 0x10}
      - {series: 'tabcap_watch_camera_up{camera="dock"}', values: 1x5 stale}
    alert_rule_test:
      - eval_time: 9m
        alertname: TabcapCameraDown
        exp_alerts:
          - exp_labels: {severity: page, camera: yard}
            exp_annotations: {summary: "A camera is not being watched."}
          - exp_labels: {severity: page, camera: dock}
            exp_annotations: {summary: "A camera is not being watched."}

  - name: an event on its way is quiet, and one that waits is not
    interval: 1m
    input_series:
      - {series: 'tabcap_watch_undelivered_events{receiver="mqtt"}', values: 0x9 1 0}
      - {series: 'tabcap_watch_undelivered_events{receiver="webhook"}', values: 0x2 1x9}
    alert_rule_test:
      - eval_time: 10m
        alertname: TabcapEventsUndelivered
        exp_alerts:
          - exp_labels: {severity: page, receiver: webhook}
            exp_annotations: {summary: "A camera's events do not reach the webhook or the broker."}

  - name: a camera that can store its events is quiet, and one whose disk is full is not
    interval: 1m
    input_series:
      - {series: 'tabcap_watch_disk_full{camera="gate"}', values: 1 0x4}
      - {series: 'tabcap_watch_disk_full{camera="yard"}', values: 0x2 1x2}
    alert_rule_test:
      - eval_time: 4m
        alertname: TabcapCameraDiskFull
        exp_alerts:
          - exp_labels: {severity: page, camera: yard}
            exp_annotations: {summary: "A camera's disk is full: its events are sent, but not stored."}
