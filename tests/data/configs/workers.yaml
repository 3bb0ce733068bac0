workers: 2
revisions:
  - name: app
    endpoints: [127.0.0.1:9090]
