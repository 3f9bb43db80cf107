{{- if .Values.rotate.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "castellan.metadata" (dict "root" . "suffix" "-rotate") | nindent 2 }}
spec:
  schedule: {{ .Values.rotate.schedule | quote }}
  suspend: {{ .Values.rotate.suspend }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  successfulJobsHistoryLimit: 1
  jobTemplate:
    metadata:
      {{- include "castellan.jobMetadata" . | nindent 6 }}
    spec:
      # The next run is the retry.
      backoffLimit: 0
      activeDeadlineSeconds: 300
      template:
        metadata:
          {{- include "castellan.podMetadata" (dict "root" . "component" "rotate") | nindent 10 }}
        spec:
          restartPolicy: Never
          serviceAccountName: {{ include "castellan.name" . }}
          {{- include "castellan.pod" . | nindent 10 }}
          containers:
            - name: rotate
              args: [rotate]
              {{- include "castellan.container" . | nindent 14 }}
{{- end }}
