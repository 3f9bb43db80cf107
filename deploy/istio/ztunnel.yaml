# Values for Istio's ztunnel chart. Ambient mode needs these as well as istiod.yaml.
caAddress: castellan.castellan-system.svc:15012
# Without this ztunnel reads no CRL. It mounts the ConfigMap istio-ca-crl, which is empty until there are some.
peerCaCrl:
  enabled: true
