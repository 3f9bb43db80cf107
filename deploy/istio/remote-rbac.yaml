# What Castellan needs in a remote cluster. Apply it there. The binding names the account whose token
# `istioctl create-remote-secret` puts in a remote secret; for a kubeconfig of your own, name its account instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: castellan-remote
rules:
  # The verifier. It reads pods for ztunnel and in local mode, and service accounts in local mode.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods, serviceaccounts]
    verbs: [get, list, watch]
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
  # controllers.clusterTrustBundle.
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [istio.io/istiod-ca]
    verbs: [attest]
  - apiGroups: [certificates.k8s.io]
    resources: [clustertrustbundles]
    verbs: [create]
  - apiGroups: [certificates.k8s.io]
    resources: [clustertrustbundles]
    resourceNames: ["istio.io:istiod-ca:root-cert"]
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
