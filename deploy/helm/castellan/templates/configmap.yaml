apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "castellan.metadata" . | nindent 2 }}
data:
  castellan.yaml: |
    {{- include "castellan.config" . | nindent 4 }}
