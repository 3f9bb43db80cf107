{{- if (.Values.networkPolicy).enabled }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "castellan.metadata" (dict "root" .) | nindent 2 }}
spec:
  # The jobs' pods too, since they can read the CA key.
  podSelector:
    matchLabels:
      app.kubernetes.io/name: castellan
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    {{- range $port, $peers := dict "15012" $policy.grpcFrom "15014" $policy.httpFrom }}
    - ports: [{ port: {{ $port }}, protocol: TCP }]
      {{- with $peers }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- with (((.Values.config.federation).endpoint).listen) }}
    # The SPIFFE bundle endpoint is public.
    - ports: [{ port: {{ splitList ":" . | last | int }}, protocol: TCP }]
    {{- end }}
  {{- with $policy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
