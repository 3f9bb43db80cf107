# Two of these policies have a mistake. `castellan access check examples/mesh` finds them.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: { name: orders, namespace: shop }
spec:
  selector: { matchLabels: { app: orders } }
  rules:
    - from: [{ source: { serviceAccounts: [web] } }]
      to: [{ operation: { methods: [GET, POST] } }]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: { name: database, namespace: shop }
spec:
  selector: { matchLabels: { app: database } }
  rules:
    - from: [{ source: { serviceAccounts: [catalog, orders] } }]
    - from: [{ source: { serviceAccounts: [reports/nightly] } }]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: { name: no-partners, namespace: shop }
spec:
  selector: { matchLabels: { app: catalog } }
  action: DENY
  rules:
    - from: [{ source: { namespaces: [partner] } }]
