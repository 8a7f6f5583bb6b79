{{/* Tells Helm, Argo CD and Flux to leave an object when they uninstall or prune. */}}
{{- define "patchbay.keep" -}}
{helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: 'Prune=false,Delete=false', kustomize.toolkit.fluxcd.io/prune: disabled}
{{- end }}

{{/*
Refuses the deletions that no annotation prevents, such as `kubectl delete -f` of the manifests. That command deletes
this policy too. The finalizer keeps it in force, so that a second try, or another order, loses nothing either.
Takes the policy's name, the group and resource, the objects' names as a CEL list, and what goes with one of them.
*/}}
{{- define "patchbay.keepPolicy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels: {{ include "patchbay.labels" "patchbay" }}
  annotations: {{ include "patchbay.keep" . }}
  finalizers: [patchbay.dev/keeps-data]
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [{{ toJson .group }}], apiVersions: [v1], resources: [{{ .resource }}], operations: [DELETE]}
  validations:
    - reason: Forbidden
      message: >-
        it is kept, since {{ .lost }} would go with it. To delete it, run "patchbay uninstall --delete-data",
        or first annotate it with patchbay.dev/allow-deletion=true
      expression: >-
        !(oldObject.metadata.name in {{ .names }}) || has(oldObject.metadata.deletionTimestamp) ||
        oldObject.metadata.?annotations[?'patchbay.dev/allow-deletion'].orValue('') == 'true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{ include "patchbay.labels" "patchbay" }}
  annotations: {{ include "patchbay.keep" . }}
  finalizers: [patchbay.dev/keeps-data]
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
{{- end }}
