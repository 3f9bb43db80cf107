{{- /* Each rule is here only if the configuration needs it. */ -}}
{{- $config := include "castellan.config" . | fromYaml -}}
{{- $own := dig "kubernetes" "namespace" .Release.Namespace $config -}}
{{- $istio := dig "controllers" "istioNamespace" "istio-system" $config -}}
{{- $rootName := dig "controllers" "rootConfigMap" "name" "istio-ca-root-cert" $config -}}
{{- $crlName := dig "controllers" "rootConfigMap" "crlName" "istio-ca-crl" $config -}}
{{- $remote := dig "controllers" "rootConfigMap" "remoteClusters" false $config -}}
{{- $roots := dig "controllers" "rootConfigMap" "enabled" $remote $config -}}
{{- $bundle := dig "controllers" "clusterTrustBundle" "enabled" false $config -}}
{{- $bundleName := dig "controllers" "clusterTrustBundle" "name" "root-cert" $config | printf "istio.io:istiod-ca:%s" -}}
{{- $istiodTls := dig "controllers" "istiodTls" "enabled" false $config -}}
{{- $citadel := dig "controllers" "citadelSecrets" "enabled" false $config -}}
{{- $read := list "get" "list" "watch" -}}

{{- /* Each is [namespace, or "" for the cluster; API group; resource; verbs; names]. */ -}}
{{- $grants := list -}}
{{- $discovery := list -}}
{{- range $config.verifiers -}}
  {{- if eq .type "kubernetes" -}}
    {{- $grants = append $grants (list "" "authentication.k8s.io" "tokenreviews" (list "create") nil) -}}
    {{- $local := eq .mode "local" -}}
    {{- if or .trustedNodeAccounts $local -}}
      {{- $grants = append $grants (list "" "" "pods" (empty .trustedNodeAccounts | ternary (list "list" "watch") $read) nil) -}}
    {{- end -}}
    {{- if $local -}}
      {{- $grants = append $grants (list "" "" "serviceaccounts" (list "list" "watch") nil) -}}
      {{- $discovery = list (dict "nonResourceURLs" (list "/.well-known/openid-configuration" "/openid/v1/jwks") "verbs" (list "get")) -}}
    {{- end -}}
    {{- if kindIs "map" .remoteSecrets -}}
      {{- $grants = append $grants (list (.remoteSecrets.namespace | default $own) "" "secrets" (list "list" "watch") nil) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if eq (dig "store" "type" "" $config) "kubernetes" -}}
  {{- $grants = append $grants (list $own "" "secrets" (list "get" "list" "create" "update" "delete") nil) -}}
{{- else if has "kubernetes" (list (dig "keystore" "type" "" $config) (dig "previousKeystore" "type" "" $config)) -}}
  {{- $grants = append $grants (list $own "" "secrets" (list "get" "list" "create" "delete") nil) -}}
{{- end -}}
{{- if or $roots $bundle $istiodTls $citadel -}}
  {{- /* RBAC cannot limit `create` by name. */ -}}
  {{- $grants = append $grants (list $own "coordination.k8s.io" "leases" (list "create") nil) -}}
  {{- $grants = append $grants (list $own "coordination.k8s.io" "leases" (list "get" "update") (list "castellan-controllers")) -}}
{{- end -}}
{{- if or $roots $bundle $istiodTls $citadel .Values.importIstio.enabled -}}
  {{- $grants = append $grants (list $istio "" "configmaps" (list "get") (list $rootName)) -}}
{{- end -}}
{{- if or $roots $bundle $istiodTls -}}
  {{- /* For `castellan check`: istiod's pods and, during a takeover, every proxy's. */ -}}
  {{- $grants = append $grants (list (empty .Values.importIstio.enabled | ternary $istio "") "" "pods" (list "list") nil) -}}
{{- end -}}
{{- if or $roots $citadel -}}
  {{- $grants = append $grants (list "" "" "namespaces" (list "list" "watch") nil) -}}
{{- end -}}
{{- if $roots -}}
  {{- $grants = append $grants (list "" "" "configmaps" (list "create") nil) -}}
  {{- $grants = append $grants (list "" "" "configmaps" (append $read "update") (list $rootName $crlName)) -}}
{{- end -}}
{{- if $bundle -}}
  {{- $grants = append $grants (list "" "certificates.k8s.io" "signers" (list "attest") (list "istio.io/istiod-ca")) -}}
  {{- $grants = append $grants (list "" "certificates.k8s.io" "clustertrustbundles" (list "create") nil) -}}
  {{- $grants = append $grants (list "" "certificates.k8s.io" "clustertrustbundles" (append $read "update") (list $bundleName)) -}}
{{- end -}}
{{- if $istiodTls -}}
  {{- $grants = append $grants (list $istio "" "secrets" (list "create") nil) -}}
  {{- $grants = append $grants (list $istio "" "secrets" (append $read "update") (list "istiod-tls")) -}}
  {{- /* For istiod's revisions. */ -}}
  {{- $grants = append $grants (list $istio "" "services" (list "list" "watch") nil) -}}
{{- end -}}
{{- if $citadel -}}
  {{- $grants = append $grants (list "" "" "serviceaccounts" $read nil) -}}
  {{- $grants = append $grants (list "" "" "secrets" (concat $read (list "create" "update" "delete")) nil) -}}
{{- end -}}
{{- if dig "access" "cluster" false $config -}}
  {{- /* A revision's mesh config is found by a label, which RBAC cannot limit a list to. */ -}}
  {{- $watched := dict
    "" (list "namespaces" "services" "pods" "configmaps")
    "apps" (list "deployments" "statefulsets" "daemonsets")
    "batch" (list "jobs" "cronjobs")
    "argoproj.io" (list "rollouts")
    "gateway.networking.k8s.io" (list "gateways") -}}
  {{- range list "security" "networking" "extensions" "authentication" "rbac" "config" -}}
    {{- $_ := set $watched (printf "%s.istio.io" .) (list "*") -}}
  {{- end -}}
  {{- range $group, $resources := $watched -}}
    {{- range $resources -}}
      {{- $grants = append $grants (list "" $group . (list "list" "watch") nil) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range list (dig "authority" "upstream" dict $config) (dig "authority" "next" "upstream" dict $config) -}}
  {{- if eq (get . "type") "cert-manager" -}}
    {{- $grants = append $grants (list (.namespace | default $own) "cert-manager.io" "certificaterequests" (list "create" "get" "list" "delete") nil) -}}
  {{- end -}}
{{- end -}}
{{- if .Values.importIstio.enabled -}}
  {{- $grants = append $grants (list $istio "" "secrets" (list "get") (list "cacerts" "istio-ca-secret")) -}}
  {{- /* For the mesh's trust domain and cluster ID. Revisions put their names into those of these objects. */ -}}
  {{- $grants = append $grants (list $istio "" "configmaps" (list "list") nil) -}}
  {{- $grants = append $grants (list $istio "apps" "deployments" (list "list") nil) -}}
{{- end -}}

{{- $rules := dict "" (concat $discovery (.Values.rbac.extraRules | default list)) -}}
{{- range uniq $grants -}}
  {{- $rule := dict "apiGroups" (list (index . 1)) "resources" (list (index . 2)) "verbs" (index . 3) -}}
  {{- with index . 4 }}{{ $_ := set $rule "resourceNames" . }}{{ end -}}
  {{- $_ := set $rules (first .) (append (get $rules (first .) | default list) $rule) -}}
{{- end -}}

{{- range $namespace, $granted := $rules }}
{{- if $granted }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := omit (include "castellan.metadata" (dict "root" $) | fromYaml) "namespace" }}
{{- $_ := set $metadata "name" (include "castellan.globalName" $) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml $granted | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $metadata.name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "castellan.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
