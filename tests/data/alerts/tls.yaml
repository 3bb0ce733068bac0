# Certificates and their renewal.
rule_files: [../../../conf/prometheus/alerts.yaml]
evaluation_interval: 1m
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
              runbook_url: docs/alerts.md#burstscalecertificateexpiring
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
              runbook_url: docs/alerts.md#burstscalerenewalfailed
