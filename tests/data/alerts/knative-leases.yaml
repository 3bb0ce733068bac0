# Who holds Knative's bucket Leases.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: neither a hand-back's gap nor one blind replica is an alert, but a lasting gap is
    interval: 1m
    input_series:
      - {series: 'burstscale_knative_lease_holders{instance="a",holder="nobody"}', values: 0 1 0 0 0 0 1 1 0}
      - {series: 'burstscale_knative_lease_holders{instance="b",holder="nobody"}', values: 0 1 0 1 1 1 1 1 0}
    alert_rule_test:
      - {alertname: KnativeLeasesUnheld, eval_time: 1m, exp_alerts: []}
      - {alertname: KnativeLeasesUnheld, eval_time: 5m, exp_alerts: []}
      - {alertname: KnativeLeasesUnheld, eval_time: 8m, exp_alerts: []}
      - alertname: KnativeLeasesUnheld
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Nobody scales Knative's revisions.
              description: >-
                1 of Knative's bucket Leases have no holder, so their revisions are not scaled and do not wake.
              runbook_url: docs/guides/runbooks.md#knativeleasesunheld

  - name: a split is an alert once it outlasts a take-over
    interval: 1m
    input_series:
      - {series: 'burstscale_knative_lease_holders{instance="a",holder="us"}', values: 0 1 2 2 1 1}
      - {series: 'burstscale_knative_lease_holders{instance="a",holder="knative"}', values: 2 1 0 0 1 1}
      - {series: 'burstscale_knative_lease_holders{instance="b",holder="peer"}', values: 0 1 2 2 1 1}
      - {series: 'burstscale_knative_lease_holders{instance="b",holder="knative"}', values: 2 1 0 0 1 1}
    alert_rule_test:
      - {alertname: KnativeLeasesSplit, eval_time: 1m, exp_alerts: []}
      - {alertname: KnativeLeasesSplit, eval_time: 3m, exp_alerts: []}
      - alertname: KnativeLeasesSplit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Knative's bucket Leases are in different hands.
              description: >-
                The Leases are split among 2 parties. burstscale writes only while one replica holds them all,
                so the revisions of its part are not scaled and do not wake.
              runbook_url: docs/guides/runbooks.md#knativeleasessplit

  - name: Knative may hold the Leases for as long as they are handed back
    interval: 1m
    input_series:
      - {series: 'burstscale_knative_lease_holders{instance="a",holder="knative"}', values: 1x30 0}
      - {series: 'burstscale_knative_handed_back{instance="a"}', values: 1x14 0x16}
    alert_rule_test:
      - {alertname: KnativeUnexpectedlyInCharge, eval_time: 14m, exp_alerts: []}
      - {alertname: KnativeUnexpectedlyInCharge, eval_time: 24m, exp_alerts: []}
      - {alertname: KnativeUnexpectedlyInCharge, eval_time: 31m, exp_alerts: []}
      - alertname: KnativeUnexpectedlyInCharge
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Knative's autoscaler scales although burstscale is meant to.
              description: >-
                Knative holds 1 of the bucket Leases, and they were not handed back. Revisions are scaled by its
                rules, whatever their burstscale/policy.
              runbook_url: docs/guides/runbooks.md#knativeunexpectedlyincharge

  - name: one replica that gets no reports is an alert, unless they soon come again
    interval: 1m
    input_series:
      - {series: 'burstscale_knative_reports_blocked{instance="a"}', values: 0 1 0 1 1 0}
      - {series: 'burstscale_knative_reports_blocked{instance="b"}', values: 0x5}
    alert_rule_test:
      - {alertname: KnativeReportsBlocked, eval_time: 1m, exp_alerts: []}
      - {alertname: KnativeReportsBlocked, eval_time: 5m, exp_alerts: []}
      - alertname: KnativeReportsBlocked
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The reports of Knative's activators do not reach burstscale.
              description: >-
                1 of the daemon's replicas got no report while in charge. Revisions at zero do not wake under
                burstscale.
              runbook_url: docs/guides/runbooks.md#knativereportsblocked
