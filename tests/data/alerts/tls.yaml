# Certificates, their renewal, and what fails without them.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
# promtool would otherwise evaluate the recording rules before or after the alerts, at random.
group_eval_order: [burstscale-requests, burstscale-revisions, burstscale-daemon, burstscale-kubernetes, burstscale-knative-leases]
tests:
  - name: a certificate pages for its last six hours and after, by the replica that has not renewed it
    interval: 1m
    input_series:
      - {series: 'burstscale_tls_expiry_timestamp_seconds{job="burstscale",instance="a",file="tls.crt"}', values: 22200x400}
      - {series: 'burstscale_tls_expiry_timestamp_seconds{job="burstscale",instance="b",file="tls.crt"}', values: 999999x400}
    alert_rule_test:
      - {alertname: BurstscaleCertificateExpiring, eval_time: 15m, exp_alerts: []}
      - alertname: BurstscaleCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: burstscale, file: tls.crt}
            exp_annotations:
              summary: A certificate that burstscale uses is about to expire, or has.
              description: >-
                The certificate from tls.crt in the job burstscale expires in 5h 50m 0s. New connections that rely on
                it fail from then on.
              runbook_url: docs/guides/runbooks.md#burstscalecertificateexpiring
    promql_expr_test:
      - expr: count(ALERTS{alertname="BurstscaleCertificateExpiring",alertstate="firing"})
        eval_time: 390m
        exp_samples: [{labels: '{}', value: 1}]

  - name: a renewal that stays bad warns, and a key that comes late does not
    interval: 1m
    input_series:
      - {series: 'burstscale_tls_last_reload_successful{job="burstscale-sidecar",instance="a",file="tls.crt"}', values: 1 0x20}
      - {series: 'burstscale_tls_last_reload_successful{job="burstscale",instance="b",file="tls.crt"}', values: 1x9 0 0 0 1x9}
    alert_rule_test:
      - alertname: BurstscaleRenewalFailed
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: burstscale-sidecar, file: tls.crt}
            exp_annotations:
              summary: burstscale cannot use a renewed certificate, CA or token.
              description: >-
                tls.crt cannot be used by 1 of the processes in the job burstscale-sidecar. They keep what it held
                before, which a restart would lose.
              runbook_url: docs/guides/runbooks.md#burstscalerenewalfailed

  - name: an activator that reaches no daemon pages, and one that only reconnects does not
    interval: 1m
    input_series:
      - {series: 'burstscale_activator_connected_daemons{job="activator",instance="a"}', values: 2 0 2 2 0x5}
      - {series: 'burstscale_activator_connected_daemons{job="activator",instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: BurstscaleActivatorCutOff, eval_time: 5m, exp_alerts: []}
      - alertname: BurstscaleActivatorCutOff
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: activator}
            exp_annotations:
              summary: An activator reaches no daemon.
              description: >-
                No daemon hears from 1 of the activators in the job activator. Their routes go out of date, and the
                requests that they hold wake nothing.
              runbook_url: docs/guides/runbooks.md#burstscaleactivatorcutoff
