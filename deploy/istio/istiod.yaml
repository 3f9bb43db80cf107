# Values for Istio's istiod chart, in sidecar and in ambient mode. The address is that of a release called castellan in
# namespace castellan-system. Sidecars, injected gateways and waypoints take it when their pods are next created.
global:
  caAddress: castellan.castellan-system.svc:15012
pilot:
  env:
    ENABLE_CA_SERVER: "false"
  # istiod looks for its certificate only as it starts, and without one it becomes Ready and serves no proxy. Given these
  # flags it exits instead, and Kubernetes restarts it until Castellan has written the Secret istiod-tls.
  extraContainerArgs:
    - --tlsCertFile=/var/run/secrets/istiod/tls/tls.crt
    - --tlsKeyFile=/var/run/secrets/istiod/tls/tls.key
    - --caCertFile=/var/run/secrets/istiod/tls/ca.crt
