# docs/guides/kubernetes.md tells how to install it. As they stand, these values give a daemon that can change nothing.

image:
  # No image is published: build the Dockerfile, and name yours here.
  repository: registry.example/burstscale
  # Empty for the chart's appVersion.
  tag: ""
  # Such as sha256:0123…, which pins the image whatever the tag is.
  digest: ""
  # Always, IfNotPresent or Never. Empty for Kubernetes' default.
  pullPolicy: ""

# text or json, for the daemon and the activators.
logFormat: text

# The resources whose labelled objects are revisions, each as PLURAL.GROUP. Any with a scale subresource will do.
workloads: [deployments.apps]
# `scale` grants the rights to scale those. Each object still asks for it by its label burstscale/action.
action: observe
# Empty for all. With a list, every right is a Role's, and nothing is cluster-wide.
namespaces: []

knative:
  enabled: false
  # `scale` stands in for Knative's autoscaler. Read docs/guides/replace-knative.md first.
  action: observe
  namespace: knative-serving

# Pools that revisions share, such as {name: gpus, size: 16}.
budgets: []

# The servers that signals may query. `token` and `ca` are optional, and each names a key of a Secret:
#   - url: https://prometheus.monitoring:9090
#     token: {secret: prometheus-reader, key: token}
#     ca: {secret: prometheus-reader, key: ca.crt}
prometheus: []

# The rest of the daemon's config file, such as `autoscaler` or `kubernetes.selector`.
config: {}

daemon:
  # null for 2 if it may scale anything, and else 1.
  replicas: null
  # These four are merged over the Deployment of conf/kubernetes. `pod` is the pod's spec, for a nodeSelector,
  # tolerations or imagePullSecrets. Its volumes and containers are added to the chart's own.
  resources: {}
  pod: {}
  podLabels: {}
  podAnnotations: {}
  # These three are lists as in a pod, and are added to the chart's own, whose names they cannot take.
  env: []
  extraVolumes: []
  extraVolumeMounts: []

# They hold the requests of a workload that has too few pods, or none.
activators:
  enabled: false
  # A Secret that you make, whose key `token` they share with the daemon.
  tokenSecret: burstscale-activators
  # A Secret with the feed's tls.crt, tls.key and ca.crt, unless tls.enabled. Empty for one that the chart makes.
  tlsSecret: ""
  replicas: 2
  # Each writes a JSON line for each request to its standard output.
  accessLog: false
  # The rest are as for the daemon.
  resources: {}
  pod: {}
  podLabels: {}
  podAnnotations: {}
  env: []
  extraVolumes: []
  extraVolumeMounts: []

# docs/guides/tls.md tells what each hop then does.
tls:
  # For the API, the activators' reports and feed, and the scrapes of workloads with burstscale/scheme: https.
  enabled: false
  # The cert-manager issuer of the certificates, such as {kind: ClusterIssuer, name: internal}. It must put ca.crt
  # in their Secrets. Without one, make the Secrets that `helm` names.
  issuerRef: {}
  # The names under which clients reach workloads through the activators, such as "*.shop.svc". With any, the
  # activators speak only TLS, to clients and to every pod.
  requestNames: []
  # Every listener serves plain HTTP too, and asks for no client certificate. For turning TLS on under traffic.
  # Without `enabled`, it is only about the feed, which always has TLS.
  allowPlain: false
  # A Secret whose key `ca.crt` is trusted in place of that in the certificates' own. To change the CA, it holds both.
  caSecret: ""

# A Secret that you make, whose key `token` the API then wants. Empty for none.
apiTokenSecret: ""

monitoring:
  # A ServiceMonitor for the daemon, and PodMonitors for activators and sidecars.
  monitors: false
  # The alerts, as a PrometheusRule.
  rules: false
  # Where your copy of this repository can be read, such as https://git.example/ops/burstscale/blob/main. It is put
  # in front of each alert's runbook_url.
  runbookBaseUrl: ""
  # For the monitors and the rule, if your Prometheus picks them by a label.
  labels: {}
  # A ConfigMap for each dashboard, with the labels by which Grafana's sidecar finds it.
  dashboards: false
  dashboardLabels:
    grafana_dashboard: "1"
