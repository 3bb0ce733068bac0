# Clusters with the same names in one store.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: a revision's alert has its own cluster's numbers
    interval: 1m
    input_series:
      - {series: 'up{cluster="east",job="burstscale",instance="a"}', values: 1x30}
      - {series: 'up{cluster="west",job="burstscale",instance="a"}', values: 1x30}
      - {series: 'burstscale_ready_pods{cluster="east",namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_capacity_per_pod{cluster="east",namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{cluster="east",namespace="shop",revision="app",instance="a"}', values: 30x30}
      - {series: 'burstscale_needed_pods{cluster="east",namespace="shop",revision="app",instance="a"}', values: 5x30}
      - {series: 'burstscale_max_scale{cluster="east",namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_ready_pods{cluster="west",namespace="shop",revision="app",instance="a"}', values: 9x30}
      - {series: 'burstscale_capacity_per_pod{cluster="west",namespace="shop",revision="app",instance="a"}', values: 10x30}
      - {series: 'burstscale_panic_load{cluster="west",namespace="shop",revision="app",instance="a"}', values: 40x30}
      - {series: 'burstscale_needed_pods{cluster="west",namespace="shop",revision="app",instance="a"}', values: 6x30}
      - {series: 'burstscale_max_scale{cluster="west",namespace="shop",revision="app",instance="a"}', values: 20x30}
      - {series: 'burstscale_sidecar_requests_total{cluster="east",namespace="shop",revision="app",instance="sidecar",result="forwarded"}', values: 0+9000x30}
      - {series: 'burstscale_sidecar_requests_total{cluster="west",namespace="shop",revision="app",instance="sidecar",result="queue_full"}', values: 0+20x30}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RevisionOverloaded",cluster="east"}', value: 1}
          - {labels: '{alertname="RevisionDroppingRequests",cluster="west"}', value: 1}
    alert_rule_test:
      - alertname: RevisionOverloaded
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: east, namespace: shop, revision: app}
            exp_annotations:
              summary: A revision has more load than its pods can carry.
              description: >-
                shop/app in east: Waits and failures are unknown, as no proxy of burstscale is scraped for it. The load
                is 30.0 on 1 ready pod with room for 10. It needs 5 pods. Raise max-scale from 1 to 5.
              runbook_url: docs/guides/runbooks.md#revisionoverloaded

  - name: a healthy cluster hides no fault of another
    interval: 1m
    input_series:
      - {series: 'up{cluster="east",job="burstscale",instance="a"}', values: 1x30}
      - {series: 'up{cluster="west",job="burstscale",instance="a"}', values: 1x30}
      - {series: 'burstscale_stale{cluster="east",namespace="shop",revision="app",instance="a"}', values: 1x30}
      - {series: 'burstscale_stale{cluster="west",namespace="shop",revision="app",instance="a"}', values: 0x30}
      - {series: 'burstscale_leader{cluster="east",job="burstscale",instance="a"}', values: 0x30}
      - {series: 'burstscale_leader{cluster="west",job="burstscale",instance="a"}', values: 1x30}
      - {series: 'burstscale_shards{cluster="east",job="burstscale",instance="a",index="0"}', values: 2x30}
      - {series: 'burstscale_shards{cluster="west",job="burstscale",instance="a",index="0"}', values: 2x30}
      - {series: 'burstscale_shards{cluster="west",job="burstscale",instance="a",index="1"}', values: 2x30}
      - {series: 'burstscale_knative_lease_holders{cluster="east",job="burstscale",instance="a",holder="nobody"}', values: 1x30}
      - {series: 'burstscale_knative_lease_holders{cluster="west",job="burstscale",instance="a",holder="nobody"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RevisionDataStale",cluster="east"}', value: 1}
          - {labels: '{alertname="BurstscaleNoLeader",cluster="east"}', value: 1}
          - {labels: '{alertname="BurstscaleShardMissing",cluster="east"}', value: 1}
          - {labels: '{alertname="KnativeLeasesUnheld",cluster="east"}', value: 1}

  - name: a cluster is down when its daemons are, or its targets have gone
    interval: 1m
    input_series:
      - {series: 'up{cluster="east",job="burstscale",instance="a"}', values: 0x30}
      - {series: 'up{cluster="north",job="burstscale",instance="a"}', values: 1x5 stale}
      - {series: 'up{cluster="west",job="burstscale",instance="a"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BurstscaleDown",cluster="east"}', value: 1}
          - {labels: '{alertname="BurstscaleDown",cluster="north"}', value: 1}

  - name: with all of them down, there is no further alert for no cluster
    interval: 1m
    input_series:
      - {series: 'up{cluster="east",job="burstscale",instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BurstscaleDown",cluster="east"}', value: 1}
