{{- define "castellan.name" -}}
{{- $name := contains "castellan" .Release.Name | ternary .Release.Name (printf "%s-castellan" .Release.Name) -}}
{{- /* A CronJob's name has at most 52 characters, and ours end in -rotate and -backup. */ -}}
{{- $name | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- /* For objects outside the release's namespace, where two releases of one name would collide. */ -}}
{{- define "castellan.globalName" -}}
{{ include "castellan.name" . }}-{{ .Release.Namespace }}
{{- end -}}

{{- define "castellan.labels" -}}
app.kubernetes.io/name: castellan
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- /* Takes `root`, and perhaps a `suffix` for the name and this object's own `labels` and `annotations`. */ -}}
{{- define "castellan.metadata" -}}
{{- $values := .root.Values -}}
name: {{ include "castellan.name" .root }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (dict) (.labels | default dict) (include "castellan.labels" .root | fromYaml) ($values.commonLabels | default dict) | toYaml | nindent 2 }}
{{- with merge (dict) (.annotations | default dict) ($values.commonAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "castellan.jobMetadata" -}}
{{- pick (include "castellan.metadata" (dict "root" .) | fromYaml) "labels" "annotations" | toYaml -}}
{{- end -}}

{{- define "castellan.selector" -}}
app.kubernetes.io/name: castellan
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end -}}

{{- /* Changes its argument. Castellan takes a null outside a list as absent, but `dig` fails on one. */ -}}
{{- define "castellan.dropNulls" -}}
{{- range $key, $value := . -}}
  {{- if kindIs "invalid" $value }}{{ $_ := unset $ $key }}{{ end -}}
  {{- if kindIs "map" $value }}{{ include "castellan.dropNulls" $value }}{{ end -}}
{{- end -}}
{{- end -}}

{{- /* The configuration file: `config`, with what only the chart can know. */ -}}
{{- define "castellan.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- include "castellan.dropNulls" $config -}}
{{- if and (eq (dig "store" "type" "sqlite" $config) "sqlite") (or (not $config.dataDir) (gt (int .Values.replicas) 1) .Values.rotate.enabled) -}}
{{- fail "the sqlite store is for one pod: it needs replicas: 1, rotate.enabled: false and config.dataDir on a persistent volume; or set config.store.type to kubernetes or postgres" -}}
{{- end -}}
{{- if or (dig "server" "listen" "" $config) (dig "http" "listen" "" $config) -}}
{{- fail "the chart sets config.server.listen and config.http.listen; to serve on another port, set service.port" -}}
{{- end -}}
{{- /* Here and not in values.yaml, since a values file replaces the whole list. */ -}}
{{- range $config.verifiers -}}
  {{- if and (eq .type "kubernetes") (not .mode) }}{{ $_ := set . "mode" "local" }}{{ end -}}
{{- end -}}
{{- $host := printf "%s.%s.svc" (include "castellan.name" .) .Release.Namespace -}}
{{- $names := concat (list $host (printf "%s.%s" $host .Values.clusterDomain)) (dig "server" "names" list $config) | uniq -}}
{{- $any := .Values.ipv6 | ternary "[::]" "0.0.0.0" -}}
{{- $own := dict
  "server" (dict "listen" (printf "%s:15012" $any) "names" $names)
  "http" (dict "listen" (printf "%s:15014" $any))
  "rotation" (dict "auto" (dig "rotation" "auto" (not .Values.rotate.enabled) $config)) -}}
{{- $workers := include "castellan.workers" . | int -}}
{{- if and (gt $workers 1) (not (dig "server" "workers" 0 $config)) }}{{ $_ := set $own.server "workers" $workers }}{{ end -}}
{{- mergeOverwrite $config $own | toYaml -}}
{{- end -}}

{{- /* Takes `root` and `component`. The CA stays out of the mesh: a proxy in front of it would need it to start. */ -}}
{{- define "castellan.podMetadata" -}}
{{- $labels := dict "app.kubernetes.io/component" .component "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" -}}
{{- $annotations := dict "checksum/config" (include "castellan.config" .root | sha256sum) -}}
labels:
  {{- merge $labels (include "castellan.labels" .root | fromYaml) (.root.Values.podLabels | default dict) (.root.Values.commonLabels | default dict) | toYaml | nindent 2 }}
annotations:
  {{- merge $annotations (.root.Values.podAnnotations | default dict) (.root.Values.commonAnnotations | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{- define "castellan.pod" -}}
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
volumes:
  - name: config
    configMap:
      name: {{ include "castellan.name" . }}
  - name: tmp
    emptyDir:
      medium: Memory
      sizeLimit: 16Mi
  {{- with .Values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "castellan.container" -}}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) -}}
image: {{ list $image .Values.image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - name: CASTELLAN_CONFIG
    value: /etc/castellan/castellan.yaml
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.envFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumeMounts:
  - name: config
    mountPath: /etc/castellan
    readOnly: true
  - name: tmp
    mountPath: /tmp
  {{- with .Values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}
