revisions:
  - name: shop
    endpoints: [127.0.0.1:9090]
    annotations: {burstscale/max-scale-down-rate: 1000}
