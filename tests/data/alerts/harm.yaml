# Dropped, failed and waiting requests, and what the alerts say to do.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: a local ingress and its sidecars count a request once
    interval: 1m
    input_series:
      - {series: 'burstscale_activator_requests_total{namespace="shop",revision="app",instance="activator",result="timeout"}', values: 0+20x30}
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="timeout"}', values: 0+20x30}
      - {series: 'burstscale_activator_requests_total{namespace="shop",revision="app",instance="activator",result="queue_full"}', values: 0+4x30}
      - {series: 'burstscale_activator_requests_total{namespace="shop",revision="app",instance="activator",result="forwarded"}', values: 0+76x30}
      - {series: 'burstscale_activator_responses_total{namespace="shop",revision="app",instance="activator",code="504"}', values: 0+20x30}
      - {series: 'burstscale_sidecar_responses_total{namespace="shop",revision="app",instance="sidecar",code="499"}', values: 0+20x30}
      - {series: 'burstscale_activator_responses_total{namespace="shop",revision="app",instance="activator",code="503"}', values: 0+4x30}
      - {series: 'burstscale_activator_responses_total{namespace="shop",revision="app",instance="activator",code="200"}', values: 0+76x30}
      - {series: 'burstscale_activator_waiting_requests{namespace="shop",revision="app",instance="activator"}', values: 7x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="RevisionDroppingRequests"}', value: 1}
    alert_rule_test:
      - alertname: RevisionDroppingRequests
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision's requests are being dropped.
              description: >-
                shop/app: 120 of 500 requests got a 5xx in the last 5 minutes. The proxies dropped 20 for queue_full,
                100 for timeout. Requests are waiting: 7 now. Its load is unknown.
              runbook_url: docs/guides/runbooks.md#revisiondroppingrequests

  - name: what a new pod dropped before its first scrape pages, and then ends
    interval: 1m
    input_series:
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="queue_full"}', values: _x10 90x20}
      - {series: 'burstscale_sidecar_responses_total{namespace="shop",revision="app",instance="sidecar",code="503"}', values: _x10 90x20}
      - {series: 'burstscale_build_info{instance="sidecar"}', values: _x10 1x20}
      - {series: 'process_start_time_seconds{instance="sidecar"}', values: _x10 580x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="RevisionDroppingRequests"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 17m
        exp_samples: []

  - name: so does a new series of an old process
    interval: 1m
    input_series:
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="queue_full"}', values: _x10 90x20}
      - {series: 'burstscale_sidecar_responses_total{namespace="shop",revision="app",instance="sidecar",code="503"}', values: _x10 90x20}
      - {series: 'burstscale_build_info{instance="sidecar"}', values: 1x30}
      - {series: 'process_start_time_seconds{instance="sidecar"}', values: -9000x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="RevisionDroppingRequests"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 17m
        exp_samples: []

  - name: the counters of an old process that is first scraped do not
    interval: 1m
    input_series:
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="queue_full"}', values: _x10 90x20}
      - {series: 'burstscale_sidecar_responses_total{namespace="shop",revision="app",instance="sidecar",code="503"}', values: _x10 90x20}
      - {series: 'burstscale_build_info{instance="sidecar"}', values: _x10 1x20}
      - {series: 'process_start_time_seconds{instance="sidecar"}', values: _x10 -9000x20}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: a few drops are no alert, whatever their share
    interval: 1m
    input_series:
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="upstream_error"}', values: 0+1x30}
      - {series: 'burstscale_sidecar_responses_total{namespace="shop",revision="app",instance="sidecar",code="502"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: nor is a small share of many requests
    interval: 1m
    input_series:
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="queue_full"}', values: 0+9x30}
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="forwarded"}', values: 0+1000x30}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: nor are refusals that were served elsewhere
    interval: 1m
    input_series:
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="queue_full"}', values: 0+50x30}
      - {series: 'burstscale_activator_responses_total{namespace="shop",revision="app",instance="activator",code="200"}', values: 0+100x30}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: nor are clients that leave or are cut
    interval: 1m
    input_series:
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="abandoned"}', values: 0+50x30}
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="cut"}', values: 0+50x30}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: the app's own errors warn once they last
    interval: 1m
    input_series:
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="forwarded"}', values: 0+100x30}
      - {series: 'burstscale_sidecar_responses_total{namespace="shop",revision="app",instance="sidecar",code="200"}', values: 0+80x30}
      - {series: 'burstscale_sidecar_responses_total{namespace="shop",revision="app",instance="sidecar",code="500"}', values: 0+20x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 6m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RevisionRequestsFailing"}', value: 1}
    alert_rule_test:
      - alertname: RevisionRequestsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision keeps answering with server errors.
              description: >-
                shop/app: 100 of 500 requests got a 5xx in the last 5 minutes. The proxies dropped none, so those are
                the app's own. Its load is unknown.
              runbook_url: docs/guides/runbooks.md#revisionrequestsfailing

  - name: lasting waits at an activator warn, although the sidecars see none
    interval: 1m
    input_series:
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="0.001"}', values: 0+75x30}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="1"}', values: 0+75x30}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="2.5"}', values: 0+100x30}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="+Inf"}', values: 0+100x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="0.001"}', values: 0+100x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="1"}', values: 0+100x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="2.5"}', values: 0+100x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="+Inf"}', values: 0+100x30}
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="forwarded"}', values: 0+100x30}
      - {series: 'burstscale_max_wait_seconds{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_activator_waiting_requests{namespace="shop",revision="app",instance="activator"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="RevisionRequestsWaiting"}', value: 1}
    alert_rule_test:
      - alertname: RevisionRequestsWaiting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision's requests keep waiting longer than its max-wait.
              description: >-
                shop/app: No request has failed in the last 5 minutes. None is waiting now. The slowest twentieth waited
                about 1.9 s or more. Its load is unknown.
              runbook_url: docs/guides/runbooks.md#revisionrequestswaiting

  - name: so do those at a sidecar, with Prometheus 3's bounds and no daemon
    interval: 1m
    input_series:
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="0.001"}', values: 0+80x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="1.0"}', values: 0+80x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="2.5"}', values: 0+100x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="+Inf"}', values: 0+100x30}
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="forwarded"}', values: 0+100x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="RevisionRequestsWaiting"}', value: 1}

  - name: waits within the revision's max-wait do not
    interval: 1m
    input_series:
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="0.001"}', values: 0+80x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="1"}', values: 0+80x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="2.5"}', values: 0+100x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="+Inf"}', values: 0+100x30}
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="forwarded"}', values: 0+100x30}
      - {series: 'burstscale_max_wait_seconds{namespace="shop",revision="app",instance="a"}', values: 30x30}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: nor do the few requests that overflow
    interval: 1m
    input_series:
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="0.001"}', values: 0+0x30}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="1"}', values: 0+0x30}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="2.5"}', values: 0+20x30}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="+Inf"}', values: 0+20x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="0.001"}', values: 0+1000x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="1"}', values: 0+1000x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="2.5"}', values: 0+1000x30}
      - {series: 'burstscale_sidecar_wait_seconds_bucket{namespace="shop",revision="app",instance="sidecar",le="+Inf"}', values: 0+1000x30}
      - {series: 'burstscale_sidecar_requests_total{namespace="shop",revision="app",instance="sidecar",result="forwarded"}', values: 0+1000x30}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: nor does a little traffic
    interval: 1m
    input_series:
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="0.001"}', values: 0+0x30}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="1"}', values: 0+0x30}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="2.5"}', values: 0+3x30}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="+Inf"}', values: 0+3x30}
      - {series: 'burstscale_activator_requests_total{namespace="shop",revision="app",instance="activator",result="forwarded"}', values: 0+3x30}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: nor does one cold start
    interval: 1m
    input_series:
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="1"}', values: 0x30}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="2.5"}', values: 0x5 500x24}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="+Inf"}', values: 0x5 500x24}
      - {series: 'burstscale_activator_requests_total{namespace="shop",revision="app",instance="activator",result="forwarded"}', values: 0x5 500x24}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: at max-scale, negative EBC names the cap and the count that would do
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -3x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_needed_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_max_scale{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 8x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="at_max_scale"}', values: 1x30}
      - {series: 'burstscale_sidecar_waiting_requests{namespace="shop",revision="app",instance="sidecar"}', values: 0x30}
    alert_rule_test:
      - alertname: ExcessBurstCapacityNegative
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision's pods cannot absorb a burst.
              description: >-
                shop/app: No request has failed in the last 5 minutes. None is waiting now. The load is 8.0 on 1 ready
                pod with room for 10. With a target burst capacity of 5, the excess burst capacity is -3. The cause is
                at_max_scale. It needs 2 pods. Raise max-scale from 1 to 2.
              runbook_url: docs/guides/runbooks.md#excessburstcapacitynegative

  - name: every bound that is too low is named, also for the pods that a burst needs
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -209x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 211x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_needed_pods{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_pods_for_burst{namespace="shop",revision="app",instance="a"}', values: 23x30}
      - {series: 'burstscale_max_scale{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_schedule_max_scale{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_paused{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 18x30}
      - {series: 'burstscale_budget_denied_pods{namespace="shop",revision="app",instance="a",budget="gpus"}', values: 1x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="over_budget"}', values: 1x30}
    alert_rule_test:
      - alertname: ExcessBurstCapacityNegative
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision's pods cannot absorb a burst.
              description: >-
                shop/app: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load is 18.0
                on 2 ready pods with room for 10 each. With a target burst capacity of 211, the excess burst capacity is
                -209. The cause is over_budget. It needs 3 pods. End its pause. Raise the schedule's max-scale from 2 to
                3. Raise the size of the budget gpus to what `burstscale status` gives. For room for a burst, set
                min-scale and max-scale and the schedule's max-scale to 23. To leave bursts to the activator instead,
                set target-burst-capacity to -1.
              runbook_url: docs/guides/runbooks.md#excessburstcapacitynegative

  - name: where the need is unknown, the load with its queue gives a count
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_max_scale{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_target_per_pod{namespace="shop",revision="app",instance="a"}', values: 7x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 30x30}
    alert_rule_test:
      - alertname: RevisionOverloaded
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision has more load than its pods can carry.
              description: >-
                shop/app: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load is 30.0
                on 1 ready pod with room for 10. With its queue, the load calls for 5 pods, and fewer may do. Raise
                max-scale from 1 to 5.
              runbook_url: docs/guides/runbooks.md#revisionoverloaded

  - name: raising max-scale ends the overload and raises nothing, although the path now flaps
    interval: 1m
    input_series:
      - {series: 'burstscale_revision_info{namespace="shop",revision="app",instance="a",policy="goal"}', values: 1x90}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 1x40 3x49}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x90}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 20x90}
      - {series: 'burstscale_stable_load{namespace="shop",revision="app",instance="a"}', values: 20x90}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x90}
      - {series: 'burstscale_panic_mode{namespace="shop",revision="app",instance="a"}', values: 1x42 0x47}
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -20x40 -1x49}
      - {series: 'burstscale_mode_switches_total{namespace="shop",revision="app",instance="a"}', values: 0x40 10+10x49}
      - {series: 'burstscale_max_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.01x90}
      - {series: 'burstscale_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0+0.0125x40 0.49-0.0085x49}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="overloaded"}', values: 1x40 stale}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="pods_not_ready"}', values: _x41 1x3 stale}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="1"}', values: 0x40 100+100x49}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="2.5"}', values: 0+100x90}
      - {series: 'burstscale_activator_wait_seconds_bucket{namespace="shop",revision="app",instance="activator",le="+Inf"}', values: 0+100x90}
      - {series: 'burstscale_activator_requests_total{namespace="shop",revision="app",instance="activator",result="forwarded"}', values: 0+100x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="RevisionOverloaded"}', value: 1}
          - {labels: '{alertname="ExcessBurstCapacityNegative"}', value: 1}
          - {labels: '{alertname="RevisionRequestsWaiting"}', value: 1}
          - {labels: '{alertname="RevisionPanicNotEnding"}', value: 1}
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[49m30s]))
        eval_time: 90m
        exp_samples: []

  - name: flapping with delays that go on does warn
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_mode_switches_total{namespace="shop",revision="app",instance="a"}', values: 0+10x30}
      - {series: 'burstscale_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.03x30}
      - {series: 'burstscale_max_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.01x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RevisionRequestPathFlapping"}', value: 1}

  - name: flapping within the goal does not
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_mode_switches_total{namespace="shop",revision="app",instance="a"}', values: 0+10x30}
      - {series: 'burstscale_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.001x30}
      - {series: 'burstscale_max_delayed_ratio{namespace="shop",revision="app",instance="a"}', values: 0.01x30}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing",revision!=""}[30m]))
        eval_time: 30m
        exp_samples: []

  - name: refusals for lack of routes page from their first scrape, and unknown hosts do not
    interval: 1m
    input_series:
      - {series: 'burstscale_build_info{job="activator",instance="a"}', values: 1x30}
      - {series: 'burstscale_activator_responses_total{job="activator",instance="a",code="503"}', values: _x10 40x20}
      - {series: 'burstscale_activator_responses_total{job="activator",instance="a",code="404"}', values: 0+90x30}
      - {series: 'burstscale_activator_responses_total{job="activator",instance="a",revision="app",code="503"}', values: 0+90x30}
      - {series: 'burstscale_activator_responses_total{job="other",instance="b",code="503"}', values: 7x20 7+4x10}
    alert_rule_test:
      - {alertname: BurstscaleRequestsUnrouted, eval_time: 9m, exp_alerts: []}
      - alertname: BurstscaleRequestsUnrouted
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: activator}
            exp_annotations:
              summary: Activators refuse requests because they lack routes.
              description: >-
                The activators in the job activator answered 40 requests with 503 no_routes in 5 minutes, as they do
                not hear from every shard of the daemon.
              runbook_url: docs/guides/runbooks.md#burstscalerequestsunrouted
      - {alertname: BurstscaleRequestsUnrouted, eval_time: 17m, exp_alerts: []}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="BurstscaleRequestsUnrouted",alertstate="firing"})
        eval_time: 28m
        exp_samples:
          - {labels: '{job="other"}', value: 1}
