image:
  # Build deploy/Dockerfile, push it to a registry of yours, and name it here.
  repository: castellan
  # The chart's appVersion if empty.
  tag: ""
  # As sha256:HEX. It decides what is pulled, whatever the tag says.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# For every object, and for the pods. No selector uses them.
commonLabels: {}
commonAnnotations: {}

replicas: 2

# Castellan's configuration file. Any setting may go here. The chart adds the listeners and the Service's names, and
# grants only the permissions that these settings need.
config:
  trustDomain: cluster.local
  store:
    type: kubernetes
  keystore:
    type: kubernetes
  # The chart gives a kubernetes verifier `mode: local` unless it has `mode: token-review`. The trade-off is in
  # docs/reference/kubernetes-verifier.md#local-mode.
  verifiers:
    - type: kubernetes
      trustedNodeAccounts: [istio-system/ztunnel]
  controllers:
    istioNamespace: istio-system
    rootConfigMap:
      enabled: true
    istiodTls:
      enabled: true
    citadelSecrets:
      enabled: false

# While the store is empty, take over the CA in istiod's Secret, if there is one, before anything can make a new root.
importIstio:
  enabled: true
  # The longest lifetime of the certificates that istiod has issued.
  leafTtl: 24h

# A CronJob that takes each rotation step as it falls due. Without it, the replicas do that themselves.
rotate:
  enabled: true
  schedule: "*/10 * * * *"
  suspend: false

# A CronJob that writes an encrypted backup.
backup:
  enabled: false
  schedule: "17 3 * * *"
  suspend: false
  # How many backups to keep. 0 keeps them all.
  keep: 30
  # A Secret of yours, in the release's namespace. Keep a copy of the passphrase outside the cluster.
  passphraseSecret:
    name: ""
    key: passphrase
  # Where the files go: any volume source, such as `persistentVolumeClaim: { claimName: castellan-backups }`.
  volume: {}

service:
  type: ClusterIP
  port: 15012
  annotations: {}
clusterDomain: cluster.local
# Listen on IPv6 as well as IPv4. The nodes must have IPv6.
ipv6: false

serviceAccount:
  annotations: {}
rbac:
  # More rules for the ClusterRole, such as those that a Kubernetes CSR upstream needs.
  extraRules: []

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
# The alerts in files/prometheus. Needs the Prometheus Operator.
prometheusRule:
  enabled: false
  labels: {}
# The dashboard in files/grafana, in a ConfigMap for Grafana's sidecar. It has the label grafana_dashboard: "1".
dashboard:
  enabled: false
  labels: {}
  annotations: {}

networkPolicy:
  enabled: false
  # NetworkPolicy peers. An empty list admits anyone.
  grpcFrom: []
  httpFrom:
    - namespaceSelector: {}
  # NetworkPolicy egress rules. An empty list leaves egress open.
  egress: []

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# These apply to the replicas, the import and the CronJobs alike.
env: []
envFrom: []
volumes: []
volumeMounts: []
# A replica runs a worker for each whole CPU in limits.cpu, as far as limits.memory holds them, and one if there is no
# CPU limit. config.server.workers overrides that.
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  seccompProfile:
    type: RuntimeDefault
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
