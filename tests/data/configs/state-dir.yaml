state-dir: /var/lib/burstscale/state
