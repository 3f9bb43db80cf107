apiVersion: v1
kind: Service
metadata:
  {{- include "castellan.metadata" (dict "root" . "annotations" .Values.service.annotations) | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "castellan.selector" . | nindent 4 }}
  ports:
    # Istio reads the prefix: a proxy must pass this through as TLS, and not take it for plain gRPC.
    - name: tls-grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
---
# Apart, so that a load balancer in front of the CA does not publish its metrics too.
apiVersion: v1
kind: Service
metadata:
  {{- include "castellan.metadata" (dict "root" . "suffix" "-http" "labels" (dict "app.kubernetes.io/component" "http")) | nindent 2 }}
spec:
  selector:
    {{- include "castellan.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 15014
      targetPort: http
