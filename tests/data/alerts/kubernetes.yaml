# Knative's second opinion, discovery and writes.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: scales differ when they are more than a pod and a fifth apart, on data that can be trusted
    interval: 1m
    input_series:
      - {series: 'burstscale_desired_pods{namespace="shop",revision="low",instance="a"}', values: 10x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="low",instance="a"}', values: 4x14 10x5}
      - {series: 'burstscale_stable_load{namespace="shop",revision="low",instance="a"}', values: 700x20}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="low",instance="b"}', values: 30x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="low",instance="b"}', values: 4x14 10x5}
      - {series: 'burstscale_stale{namespace="shop",revision="low",instance="b"}', values: 1x20}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="high",instance="a"}', values: 2x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="high",instance="a"}', values: 4x14 2x5}
      - {series: 'burstscale_stable_load{namespace="shop",revision="high",instance="a"}', values: 90x20}
      # None of these fires.
      - {series: 'burstscale_desired_pods{namespace="shop",revision="one-apart",instance="a"}', values: 3x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="one-apart",instance="a"}', values: 2x20}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="fifth-apart",instance="a"}', values: 50x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="fifth-apart",instance="a"}', values: 40x20}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="to-zero",instance="a"}', values: 1x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="to-zero",instance="a"}', values: 0x20}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="stale",instance="a"}', values: 10x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="stale",instance="a"}', values: 4x20}
      - {series: 'burstscale_stale{namespace="shop",revision="stale",instance="a"}', values: 1x20}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="unseen",instance="a"}', values: 4x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="unseen",instance="a"}', values: 10x20}
      - {series: 'burstscale_held_requests_unseen{namespace="shop",revision="unseen",instance="a"}', values: 1x20}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="restarted",instance="a"}', values: 10x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="restarted",instance="a"}', values: 4x20}
      - {series: 'burstscale_panic_after_start{namespace="shop",revision="restarted",instance="a"}', values: 1x20}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="deployment",instance="a"}', values: 10x20}
    alert_rule_test:
      - {alertname: KnativeDisagreesOnScale, eval_time: 9m, exp_alerts: []}
      - {alertname: KnativeDisagreesOnScale, eval_time: 15m, exp_alerts: []}
      - alertname: KnativeDisagreesOnScale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: low}
            exp_annotations:
              summary: Knative's autoscaler and burstscale want different numbers of pods.
              description: >-
                For shop/low, Knative wants 4 pods and burstscale 10, at a stable load of 700.
              runbook_url: docs/guides/runbooks.md#knativedisagreesonscale
          - exp_labels: {severity: warning, namespace: shop, revision: high}
            exp_annotations:
              summary: Knative's autoscaler and burstscale want different numbers of pods.
              description: >-
                For shop/high, Knative wants 4 pods and burstscale 2, at a stable load of 90.
              runbook_url: docs/guides/runbooks.md#knativedisagreesonscale

  - name: modes differ when EBC is clear of zero, on data that can be trusted, and not on the way to zero
    interval: 1m
    input_series:
      - {series: 'burstscale_proxy_mode{namespace="shop",revision="exposed",instance="a"}', values: 1x20}
      - {series: 'burstscale_knative_proxy_mode{namespace="shop",revision="exposed",instance="a"}', values: 0x14 1x5}
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="exposed",instance="a"}', values: -31x20}
      - {series: 'burstscale_panic_load{namespace="shop",revision="exposed",instance="a"}', values: 300x20}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="exposed",instance="a"}', values: 200x20}
      # With a TBC of 0, EBC is always 0 and leaves no doubt.
      - {series: 'burstscale_proxy_mode{namespace="shop",revision="no-tbc",instance="a"}', values: 0x20}
      - {series: 'burstscale_knative_proxy_mode{namespace="shop",revision="no-tbc",instance="a"}', values: 1x14 0x5}
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="no-tbc",instance="a"}', values: 0x20}
      - {series: 'burstscale_panic_load{namespace="shop",revision="no-tbc",instance="a"}', values: 300x20}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="no-tbc",instance="a"}', values: 0x20}
      # None of these fires.
      - {series: 'burstscale_proxy_mode{namespace="shop",revision="agreed",instance="a"}', values: 1x20}
      - {series: 'burstscale_knative_proxy_mode{namespace="shop",revision="agreed",instance="a"}', values: 1x20}
      - {series: 'burstscale_proxy_mode{namespace="shop",revision="close",instance="a"}', values: 1x20}
      - {series: 'burstscale_knative_proxy_mode{namespace="shop",revision="close",instance="a"}', values: 0x20}
      - {series: 'burstscale_excess_burst_capacity{namespace="shop",revision="close",instance="a"}', values: -30x20}
      - {series: 'burstscale_panic_load{namespace="shop",revision="close",instance="a"}', values: 300x20}
      - {series: 'burstscale_target_burst_capacity{namespace="shop",revision="close",instance="a"}', values: 200x20}
      - {series: 'burstscale_proxy_mode{namespace="shop",revision="we-go-to-zero",instance="a"}', values: 1x20}
      - {series: 'burstscale_knative_proxy_mode{namespace="shop",revision="we-go-to-zero",instance="a"}', values: 0x20}
      - {series: 'burstscale_recommended_pods{namespace="shop",revision="we-go-to-zero",instance="a"}', values: 0x20}
      - {series: 'burstscale_desired_pods{namespace="shop",revision="we-go-to-zero",instance="a"}', values: 1x20}
      - {series: 'burstscale_proxy_mode{namespace="shop",revision="it-goes-to-zero",instance="a"}', values: 0x20}
      - {series: 'burstscale_knative_proxy_mode{namespace="shop",revision="it-goes-to-zero",instance="a"}', values: 1x20}
      - {series: 'burstscale_knative_desired_pods{namespace="shop",revision="it-goes-to-zero",instance="a"}', values: 0x20}
      - {series: 'burstscale_proxy_mode{namespace="shop",revision="stale",instance="a"}', values: 1x20}
      - {series: 'burstscale_knative_proxy_mode{namespace="shop",revision="stale",instance="a"}', values: 0x20}
      - {series: 'burstscale_stale{namespace="shop",revision="stale",instance="a"}', values: 1x20}
      - {series: 'burstscale_proxy_mode{namespace="shop",revision="unseen",instance="a"}', values: 0x20}
      - {series: 'burstscale_knative_proxy_mode{namespace="shop",revision="unseen",instance="a"}', values: 1x20}
      - {series: 'burstscale_held_requests_unseen{namespace="shop",revision="unseen",instance="a"}', values: 1x20}
    alert_rule_test:
      - {alertname: KnativeDisagreesOnMode, eval_time: 9m, exp_alerts: []}
      - {alertname: KnativeDisagreesOnMode, eval_time: 15m, exp_alerts: []}
      - alertname: KnativeDisagreesOnMode
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: exposed}
            exp_annotations:
              summary: Knative and burstscale differ on whether the activator belongs in the request path.
              description: >-
                Knative has shop/exposed in serve mode, but burstscale finds an excess burst capacity of -31.
              runbook_url: docs/guides/runbooks.md#knativedisagreesonmode
          - exp_labels: {severity: warning, namespace: shop, revision: no-tbc}
            exp_annotations:
              summary: Knative and burstscale differ on whether the activator belongs in the request path.
              description: >-
                Knative has shop/no-tbc in proxy mode, but burstscale finds an excess burst capacity of 0.
              runbook_url: docs/guides/runbooks.md#knativedisagreesonmode

  - name: an invalid config-autoscaler warns once, until it is mended
    interval: 1m
    input_series:
      - {series: 'burstscale_knative_config_valid{instance="a"}', values: 1 0x6 1}
      - {series: 'burstscale_knative_config_valid{instance="b"}', values: 1 0x6 1}
    alert_rule_test:
      - {alertname: KnativeConfigInvalid, eval_time: 5m, exp_alerts: []}
      - {alertname: KnativeConfigInvalid, eval_time: 8m, exp_alerts: []}
      - alertname: KnativeConfigInvalid
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: burstscale cannot use Knative's config-autoscaler.
              description: >-
                2 of the daemon's replicas find config-autoscaler invalid, and go by the keys from before it.
              runbook_url: docs/guides/runbooks.md#knativeconfiginvalid

  - name: a refusal warns once, with its reason, until it ends
    interval: 1m
    input_series:
      - {series: 'burstscale_refused{namespace="shop",revision="llm",reason="scaled_by_hpa",instance="a"}', values: 1x6 stale}
      - {series: 'burstscale_refused{namespace="shop",revision="llm",reason="scaled_by_hpa",instance="b"}', values: 1x6 stale}
    alert_rule_test:
      - {alertname: RevisionRefused, eval_time: 4m, exp_alerts: []}
      - {alertname: RevisionRefused, eval_time: 7m, exp_alerts: []}
      - alertname: RevisionRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, revision: llm, reason: scaled_by_hpa}
            exp_annotations:
              summary: burstscale refuses a Deployment or PodAutoscaler.
              description: >-
                shop/llm is refused as scaled_by_hpa.
              runbook_url: docs/guides/runbooks.md#revisionrefused

  - name: a failing watch is named, but not where the API server is away
    interval: 1m
    input_series:
      - {series: 'burstscale_discovery_stale{resource="apiserver",instance="a"}', values: 1x6 0}
      - {series: 'burstscale_discovery_stale{resource="pods",instance="a"}', values: 1x6 0}
      - {series: 'burstscale_discovery_stale{resource="apiserver",instance="b"}', values: 0x7}
      - {series: 'burstscale_discovery_stale{resource="pods",instance="b"}', values: 0x7}
      - {series: 'burstscale_discovery_stale{resource="deployments",instance="b"}', values: 1x6 0}
    alert_rule_test:
      - {alertname: BurstscaleDiscoveryStale, eval_time: 4m, exp_alerts: []}
      - {alertname: BurstscaleDiscoveryStale, eval_time: 7m, exp_alerts: []}
      - alertname: BurstscaleDiscoveryStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, resource: apiserver}
            exp_annotations:
              summary: burstscale does not see changes in the cluster.
              description: >-
                1 of the daemon's replicas cannot watch apiserver.
              runbook_url: docs/guides/runbooks.md#burstscalediscoverystale
          - exp_labels: {severity: warning, resource: deployments}
            exp_annotations:
              summary: burstscale does not see changes in the cluster.
              description: >-
                1 of the daemon's replicas cannot watch deployments.
              runbook_url: docs/guides/runbooks.md#burstscalediscoverystale

  - name: a failover is no alert, but two minutes without a leader are
    interval: 1m
    input_series:
      - {series: 'burstscale_leader{instance="a"}', values: 1 0x10}
      - {series: 'burstscale_leader{instance="b"}', values: 0 0 1 1 0x4 1}
    alert_rule_test:
      - {alertname: BurstscaleNoLeader, eval_time: 3m, exp_alerts: []}
      - {alertname: BurstscaleNoLeader, eval_time: 5m, exp_alerts: []}
      - {alertname: BurstscaleNoLeader, eval_time: 9m, exp_alerts: []}
      - alertname: BurstscaleNoLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of burstscale may scale Deployments.
              description: >-
                None of the 2 replicas holds the Lease, so Deployments keep the replicas that they have.
              runbook_url: docs/guides/runbooks.md#burstscalenoleader

  - name: one shard's leader does not stand for another's
    interval: 1m
    input_series:
      - {series: 'burstscale_leader{instance="a",shard="0"}', values: 1x5}
      - {series: 'burstscale_leader{instance="b",shard="1"}', values: 0x5}
      - {series: 'burstscale_leader{instance="c",shard="1"}', values: 0x5}
    alert_rule_test:
      - alertname: BurstscaleNoLeader
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, shard: "1"}
            exp_annotations:
              summary: No replica of burstscale may scale Deployments.
              description: >-
                None of the 2 replicas of shard 1 holds the Lease, so Deployments keep the replicas that they
                have.
              runbook_url: docs/guides/runbooks.md#burstscalenoleader

  - name: one failed write is no alert, but failing on and on is
    interval: 1m
    input_series:
      - {series: 'burstscale_kubernetes_writes_total{result="ok"}', values: 0+5x30}
      - {series: 'burstscale_kubernetes_writes_total{result="error"}', values: 0 1x9 5+4x9 41x9}
    alert_rule_test:
      - {alertname: BurstscaleWritesFailing, eval_time: 3m, exp_alerts: []}
      - {alertname: BurstscaleWritesFailing, eval_time: 6m, exp_alerts: []}
      - {alertname: BurstscaleWritesFailing, eval_time: 9m, exp_alerts: []}
      - {alertname: BurstscaleWritesFailing, eval_time: 15m, exp_alerts: []}
      - {alertname: BurstscaleWritesFailing, eval_time: 25m, exp_alerts: []}
      - alertname: BurstscaleWritesFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: burstscale cannot write its decisions to the cluster.
              description: >-
                12 writes to the API server failed in 3 minutes.
              runbook_url: docs/guides/runbooks.md#burstscalewritesfailing
