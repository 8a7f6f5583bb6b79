# The controller fills the Secret in, and so needs no permission to create one.
apiVersion: v1
kind: Secret
metadata:
  name: patchbay-admission
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-controller" }}
---
apiVersion: v1
kind: Service
metadata:
  name: patchbay-admission
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-controller" }}
spec:
  selector: {app.kubernetes.io/name: patchbay-controller}
  ports:
    - {name: https, port: 443, targetPort: 9643}
    - {name: metrics, port: 9642, targetPort: {{ .Values.controller.metricsPort }}}
