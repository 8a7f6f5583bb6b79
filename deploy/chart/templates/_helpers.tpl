{{/* `patchbay manifests` renders these templates too, with the subset of Helm in src/install/template. Anything else fails there. */}}

{{- define "patchbay.labels" -}}
{app.kubernetes.io/name: {{ . }}, app.kubernetes.io/part-of: patchbay}
{{- end }}

{{/* Takes a name and a workload's values. The chart's own labels win, since selectors depend on them. */}}
{{- define "patchbay.podLabels" -}}
{{ merge (dict "app.kubernetes.io/name" .name "app.kubernetes.io/part-of" "patchbay") .workload.podLabels | toJson }}
{{- end }}

{{- define "patchbay.image" -}}
image: {{ .Values.image | default (printf "patchbay:%s" .Chart.AppVersion) | toJson }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{- end }}

{{/* On the host's network, so that Patchbay's own Pods start without a working CNI. Takes the root and a workload's values. */}}
{{- define "patchbay.placement" -}}
hostNetwork: true
nodeSelector: {{ merge (dict) .workload.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
priorityClassName: {{ toJson .workload.priorityClassName }}
tolerations: {{ toJson .workload.tolerations }}
{{- with .workload.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "patchbay.apiServer" -}}
- {name: KUBERNETES_SERVICE_HOST, value: {{ toJson .Values.apiServer.host }}}
- {name: KUBERNETES_SERVICE_PORT, value: "{{ .Values.apiServer.port }}"}
{{- end }}

{{/* Takes the port. The probes restart a process that hangs, but not one that cannot reach the API server. */}}
{{- define "patchbay.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 1
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* In CEL: the write changes at most one key of a map. Takes the map's path in the object, and that key. */}}
{{- define "patchbay.unchangedExcept" -}}
[variables.old, variables.new].all(one, one{{ .map }}.orValue({}).all(key, key == '{{ .key }}' || variables.old{{ .map }}[?key] == variables.new{{ .map }}[?key]))
{{- end }}

{{/* How a monitor reads a metrics port. */}}
{{- define "patchbay.scrape" -}}
scheme: https
authorization: {credentials: {name: patchbay-metrics-reader, key: token}}
tlsConfig: {serverName: patchbay-metrics, ca: {secret: {name: patchbay-metrics-tls, key: ca.crt}}}
{{- end }}
