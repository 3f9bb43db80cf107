# Values for Istio's istiod chart, in sidecar and in ambient mode. The address is that of a release called castellan in
# namespace castellan-system. Sidecars, injected gateways and waypoints take it when their pods are next created.
global:
  caAddress: castellan.castellan-system.svc:15012
pilot:
  env:
    ENABLE_CA_SERVER: "false"
