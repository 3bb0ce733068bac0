listen: 127.0.0.1:9642
tls: {cert: /etc/burstscale/tls.crt, key: /etc/burstscale/tls.key, ca: /etc/burstscale/ca.crt}
token-file: /etc/burstscale/token
pod-tls:
  ca: /etc/burstscale/ca.crt
  name: "{name}.{namespace}.svc.cluster.local"
  cert: /etc/burstscale/tls.crt
  key: /etc/burstscale/tls.key
activators:
  listen: 127.0.0.1:9643
  tls: {cert: /etc/burstscale/tls.crt, key: /etc/burstscale/tls.key, allow-plain: true}
revisions:
  - name: listed
    endpoints: ["https://127.0.0.1:9090"]
  - name: local
    command: burstscale example-app
    listen: 127.0.0.1:8443
    tls: {cert: /etc/burstscale/tls.crt, key: /etc/burstscale/tls.key, prefer-h2: true}
