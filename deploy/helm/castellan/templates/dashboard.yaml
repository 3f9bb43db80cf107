{{- if (.Values.dashboard).enabled }}
{{- $labels := merge (dict) (.Values.dashboard.labels | default dict) (dict "grafana_dashboard" "1") }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "castellan.metadata" (dict "root" . "suffix" "-dashboard" "labels" $labels "annotations" .Values.dashboard.annotations) | nindent 2 }}
data:
  castellan.json: |
    {{- .Files.Get "files/grafana/dashboard.json" | nindent 4 }}
{{- end }}
