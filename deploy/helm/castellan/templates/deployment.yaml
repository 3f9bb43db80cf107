apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "castellan.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if eq (dig "store" "type" "sqlite" (include "castellan.config" . | fromYaml)) "sqlite" }}
    type: Recreate
    {{- else }}
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
    {{- end }}
  selector:
    matchLabels:
      {{- include "castellan.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "castellan.podMetadata" (dict "root" . "component" "server") | nindent 6 }}
    spec:
      serviceAccountName: {{ include "castellan.name" . }}
      {{- include "castellan.pod" . | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "castellan.selector" $ | nindent 14 }}
        {{- end }}
      {{- if .Values.importIstio.enabled }}
      initContainers:
        - name: import-istio
          args: [import, istio, --if-needed, --leaf-ttl, {{ .Values.importIstio.leafTtl | quote }}]
          {{- include "castellan.container" . | nindent 10 }}
      {{- end }}
      containers:
        - name: castellan
          args: [serve]
          {{- include "castellan.container" . | nindent 10 }}
          ports:
            - name: grpc
              containerPort: 15012
            - name: http
              containerPort: 15014
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            {{- /* A person may have to approve the first intermediate. The CA gives up by itself, within a day. */}}
            {{- $upstream := dig "authority" "upstream" dict (include "castellan.config" . | fromYaml) }}
            failureThreshold: {{ and (eq (get $upstream "type") "cert-manager") (hasKey $upstream "timeout") | ternary 43260 60 }}
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Calls keep coming until every node has heard that this pod is going.
            preStop:
              exec:
                command: [sleep, "5"]
