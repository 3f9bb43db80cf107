apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "castellan.metadata" (dict "root" . "annotations" .Values.serviceAccount.annotations) | nindent 2 }}
