{{- if eq .Values.preset "openshift" }}
# Without an account of its own, wireguard-go's SecurityContextConstraints would go to every Pod that names none.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: patchbay-wireguard-go
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-wireguard-go" }}
{{- $constraints := dict "patchbay-agent" "privileged" "patchbay-wireguard-go" "privileged" "patchbay-controller" "hostnetwork-v2" }}
{{- range $account := list "patchbay-agent" "patchbay-wireguard-go" "patchbay-controller" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $account }}-scc
  namespace: {{ toJson $.Release.Namespace }}
  labels: {{ include "patchbay.labels" $account }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ index $constraints $account }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $account }}-scc
  namespace: {{ toJson $.Release.Namespace }}
  labels: {{ include "patchbay.labels" $account }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}-scc}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ toJson $.Release.Namespace }}}
{{- end }}
{{- end }}
