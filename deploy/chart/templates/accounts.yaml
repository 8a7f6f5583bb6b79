{{- range $name := list "patchbay-agent" "patchbay-controller" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ toJson $.Release.Namespace }}
  labels: {{ include "patchbay.labels" $name }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ toJson $.Release.Namespace }}
  {{- end }}
  labels: {{ include "patchbay.labels" $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ toJson $.Release.Namespace }}}
{{- end }}
{{- end }}
