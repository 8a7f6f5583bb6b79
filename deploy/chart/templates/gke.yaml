{{- if eq .Values.preset "gke" }}
# GKE admits a Pod of a critical priority class only in a namespace that has a quota for that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: patchbay-critical-pods
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay" }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
