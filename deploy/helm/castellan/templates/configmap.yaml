apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "castellan.metadata" (dict "root" .) | nindent 2 }}
data:
  castellan.yaml: |
    {{- include "castellan.config" . | nindent 4 }}
