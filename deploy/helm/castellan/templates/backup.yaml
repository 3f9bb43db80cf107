{{- if (.Values.backup).enabled }}
{{- $backup := .Values.backup }}
{{- if not (and $backup.schedule (hasKey $backup "keep")) }}
{{- fail "backup.schedule or backup.keep is missing; if this upgrades an older chart, use --reset-then-reuse-values in place of --reuse-values" }}
{{- end }}
{{- if not ($backup.passphraseSecret).name }}
{{- fail "backups hold the CA key and are always encrypted; set backup.passphraseSecret.name to a Secret with the passphrase" }}
{{- end }}
{{- if or (ne (len ($backup.volume | default dict)) 1) (hasKey ($backup.volume | default dict) "emptyDir") }}
{{- fail "backup.volume must be one volume source that outlives the pod, such as persistentVolumeClaim: { claimName: NAME }" }}
{{- end }}
{{- if eq (dig "store" "type" "sqlite" (include "castellan.config" . | fromYaml)) "sqlite" }}
{{- fail "the sqlite store is for one pod, so the backup job cannot open it; run `castellan backup` with kubectl exec, or set config.store.type to kubernetes or postgres" }}
{{- end }}

{{- /* Only this job's pod mounts the passphrase and the backups. */}}
{{- $secret := dict "secretName" $backup.passphraseSecret.name "items" (list (dict "key" ($backup.passphraseSecret.key | default "passphrase") "path" "passphrase")) }}
{{- $volumes := list (dict "name" "backup-passphrase" "secret" $secret) (merge (dict "name" "backups") $backup.volume) }}
{{- $mounts := list (dict "name" "backup-passphrase" "mountPath" "/etc/castellan-backup" "readOnly" true) (dict "name" "backups" "mountPath" "/backups") }}
{{- $values := deepCopy .Values }}
{{- $_ := set $values "volumes" (concat (.Values.volumes | default list) $volumes) }}
{{- $_ := set $values "volumeMounts" (concat (.Values.volumeMounts | default list) $mounts) }}
{{- $job := dict "Values" $values "Release" .Release "Chart" .Chart }}
{{- $prefix := include "castellan.globalName" . }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "castellan.metadata" (dict "root" . "suffix" "-backup") | nindent 2 }}
spec:
  schedule: {{ $backup.schedule | quote }}
  suspend: {{ not (empty $backup.suspend) }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    metadata:
      {{- include "castellan.jobMetadata" . | nindent 6 }}
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 3600
      template:
        metadata:
          {{- include "castellan.podMetadata" (dict "root" . "component" "backup") | nindent 10 }}
        spec:
          restartPolicy: Never
          serviceAccountName: {{ include "castellan.name" . }}
          {{- include "castellan.pod" $job | nindent 10 }}
          containers:
            - name: backup
              workingDir: /backups
              # With -e, nothing is deleted unless the new backup has been written and read back.
              command:
                - sh
                - -ec
                - |
                  castellan backup --out "{{ $prefix }}-$(date -u +%Y%m%dT%H%M%SZ).backup" --passphrase-file /etc/castellan-backup/passphrase
                  find . -maxdepth 1 -name '{{ $prefix }}-????????T??????Z.backup.*.partial' -mmin +120 -delete
                  {{- if $backup.keep }}
                  ls -r {{ $prefix }}-????????T??????Z.backup | tail -n +{{ add1 $backup.keep }} | xargs -r rm -v
                  {{- end }}
              {{- include "castellan.container" $job | nindent 14 }}
{{- end }}
