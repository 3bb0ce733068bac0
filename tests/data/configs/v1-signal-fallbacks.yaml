# Tolerances, thresholds and fallbacks of signals, as first released. Later releases must load it.
prometheus:
  - url: http://127.0.0.1:9090
revisions:
  - name: worker
    endpoints: [127.0.0.1:9000]
    signals:
      - {name: orders, query: sum(lag), target: 100, activation-threshold: 5, fallback-pods: 3}
      - {name: latency, query: sum(seconds) / sum(jobs), target: 0.2, per-pod: true, if-nan: 0, tolerance: 0.1, scale-down-tolerance: 0.2}
