{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ toJson .Release.Namespace }}
  labels: {pod-security.kubernetes.io/enforce: privileged}
{{- end }}
