# Policy for the example mesh as Istio 1.4 had it.
apiVersion: authentication.istio.io/v1alpha1
kind: Policy
metadata: { name: default, namespace: shop }
spec:
  peers: [{ mtls: {} }]
---
apiVersion: rbac.istio.io/v1alpha1
kind: ClusterRbacConfig
metadata: { name: default }
spec:
  mode: ON_WITH_INCLUSION
  inclusion: { services: [catalog.shop.svc.cluster.local] }
---
apiVersion: rbac.istio.io/v1alpha1
kind: ServiceRole
metadata: { name: catalog-reader, namespace: shop }
spec:
  rules: [{ services: [catalog.shop.svc.cluster.local], methods: [GET], paths: ["/items/*"] }]
---
apiVersion: rbac.istio.io/v1alpha1
kind: ServiceRoleBinding
metadata: { name: web-reads-catalog, namespace: shop }
spec:
  subjects: [{ user: cluster.local/ns/shop/sa/web }]
  roleRef: { kind: ServiceRole, name: catalog-reader }
