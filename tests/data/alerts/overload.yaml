# Load against capacity.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: load above capacity is critical after a minute, also with a target burst capacity of 0
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_needed_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_unmet_pods{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 31.26x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 0m
        exp_samples: []
    alert_rule_test:
      - alertname: RevisionOverloaded
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision has more load than its pods can carry.
              description: >-
                shop/app: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load is 31.3
                on 2 ready pods with room for 10 each. It needs 5 pods.
              runbook_url: docs/guides/runbooks.md#revisionoverloaded

  - name: so it is with a target burst capacity of -1
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -1x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -1x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_needed_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 31.26x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="overloaded"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="RevisionOverloaded"}', value: 1}

  - name: load at capacity is no overload
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 20x30}
      - {series: 'burstscale_held_requests_unseen{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_container_concurrency{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 5m
        exp_samples: []

  - name: a full hard limit with held requests unseen is one
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 3x30}
      - {series: 'burstscale_held_requests_unseen{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_container_concurrency{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 19.5x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
    alert_rule_test:
      - alertname: RevisionOverloaded
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision has more load than its pods can carry.
              description: >-
                shop/app: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load is 19.5
                on 2 ready pods with room for 10 each. Requests that an activator holds are unseen, so the real load may
                be far higher. Find out why only 2 of 3 desired pods are ready.
              runbook_url: docs/guides/runbooks.md#revisionoverloaded

  - name: it is found without the series of the hard limit
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -211x30}
      - {series: 'burstscale_held_requests_unseen{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 19.5x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="overloaded"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="RevisionOverloaded"}', value: 1}

  - name: a hard limit with room is no overload
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 18x30}
      - {series: 'burstscale_held_requests_unseen{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_container_concurrency{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 5m
        exp_samples: []

  - name: a nearly full soft limit hides no queue
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_held_requests_unseen{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_container_concurrency{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 19.5x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 5m
        exp_samples: []

  - name: nor is it an overload when only the cause tells of the soft limit
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -1x30}
      - {series: 'burstscale_held_requests_unseen{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 19.5x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="always_proxy"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 5m
        exp_samples: []

  - name: a cold start raises nothing until its deadline has passed
    interval: 1m
    input_series:
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="app",instance="a"}', values: -215x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 100x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 4x30}
      - {series: 'burstscale_activating{namespace="shop",revision="app",instance="a"}', values: 1x14 0x5}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="activating"}', values: 1x14 stale}
      - {series: 'burstscale_negative_ebc_cause{namespace="shop",revision="app",instance="a",cause="overloaded"}', values: _x15 1x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 14m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="RevisionOverloaded"}', value: 1}

  - name: stale data is no overload
    interval: 1m
    input_series:
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_needed_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 31.26x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RevisionDataStale"}', value: 1}

  - name: two replicas give one alert
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_needed_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 31.26x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 2x30}
      - {series: 'burstscale_needed_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 5x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="b",pod="b"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="b",pod="b"}', values: 31.26x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b",pod="b"}', values: 0x30}
    alert_rule_test:
      - alertname: RevisionOverloaded
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision has more load than its pods can carry.
              description: >-
                shop/app: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load is 31.3
                on 2 ready pods with room for 10 each. It needs 5 pods.
              runbook_url: docs/guides/runbooks.md#revisionoverloaded

  - name: a stale replica does not silence a fresh one
    interval: 1m
    input_series:
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="a"}', values: 2x30}
      - {series: 'burstscale_needed_pods{namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="a"}', values: 31.26x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_stale{namespace="shop",revision="app",instance="b",pod="b"}', values: 1x30}
      - {series: 'burstscale_ready_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 3x30}
      - {series: 'burstscale_needed_pods{namespace="shop",revision="app",instance="b",pod="b"}', values: 5x30}
      - {series: 'burstscale_capacity_per_pod{namespace="shop",revision="app",instance="b",pod="b"}', values: 10x30}
      - {series: 'burstscale_panic_load{namespace="shop",revision="app",instance="b",pod="b"}', values: 90x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",revision!=""})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RevisionOverloaded"}', value: 1}
    alert_rule_test:
      - alertname: RevisionOverloaded
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision has more load than its pods can carry.
              description: >-
                shop/app: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load is 31.3
                on 2 ready pods with room for 10 each. It needs 5 pods.
              runbook_url: docs/guides/runbooks.md#revisionoverloaded
