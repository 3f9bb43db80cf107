# Values for Istio's ztunnel chart. Ambient mode needs these as well as istiod.yaml.
caAddress: castellan.castellan-system.svc:15012
