# What Castellan needs in a remote cluster. Apply it there. The binding names the account whose token
# `istioctl create-remote-secret` puts in a remote secret; for a kubeconfig of your own, name its account instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: castellan-remote
rules:
  # The verifier. It reads pods for ztunnel and in local mode, and service accounts and signing keys in local mode.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [list, watch]
  - nonResourceURLs: [/.well-known/openid-configuration, /openid/v1/jwks]
    verbs: [get]
  # controllers.rootConfigMap. RBAC cannot limit `create` by name.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [istio-ca-root-cert, istio-ca-crl]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: castellan-remote
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: castellan-remote
subjects:
  - kind: ServiceAccount
    name: istio-reader-service-account
    namespace: istio-system
