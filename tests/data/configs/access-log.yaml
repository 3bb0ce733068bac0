access-log: /var/log/burstscale/access.jsonl
