# Lets remote clusters reach Castellan through the east-west gateway. It shares port 15012 with istiod: the gateway
# chooses by SNI, and passes TLS through. The names are those of a release called castellan in castellan-system.
apiVersion: networking.istio.io/v1
kind: Gateway
metadata:
  name: castellan
  namespace: istio-system
spec:
  selector:
    istio: eastwestgateway
  servers:
    - port: { name: tls-castellan, number: 15012, protocol: TLS }
      tls: { mode: PASSTHROUGH }
      hosts: [castellan.castellan-system.svc]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: castellan
  namespace: istio-system
spec:
  hosts: [castellan.castellan-system.svc]
  gateways: [castellan]
  tls:
    - match:
        - port: 15012
          sniHosts: [castellan.castellan-system.svc]
      route:
        - destination:
            host: castellan.castellan-system.svc.cluster.local
            port: { number: 15012 }
