# The controller fills the Secret and the webhook configuration in, and so needs no permission to create either.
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: patchbay-admission
  labels: {{ include "patchbay.labels" "patchbay-controller" }}
