# What controllers.clusterTrustBundle needs in a remote cluster, besides remote-rbac.yaml. Name the same account in both.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: castellan-remote-trust-bundle
rules:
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
  name: castellan-remote-trust-bundle
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: castellan-remote-trust-bundle
subjects:
  - kind: ServiceAccount
    name: istio-reader-service-account
    namespace: istio-system
