# The controller fills this in with the certificate of the metrics ports.
apiVersion: v1
kind: Secret
metadata:
  name: patchbay-metrics-tls
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-controller" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: patchbay-metrics-reader
  labels: {{ include "patchbay.labels" "patchbay-metrics-reader" }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- if .Values.monitoring.scrape }}
---
# Every node sees the token that scrapes it. So the monitors use this account, and not Prometheus's own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: patchbay-metrics-reader
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-metrics-reader" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: patchbay-metrics-reader
  labels: {{ include "patchbay.labels" "patchbay-metrics-reader" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: patchbay-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: patchbay-metrics-reader, namespace: {{ toJson .Release.Namespace }}}
---
# A PodMonitor takes its token only from a Secret.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: patchbay-metrics-reader
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-metrics-reader" }}
  annotations: {kubernetes.io/service-account.name: patchbay-metrics-reader}
{{- end }}
