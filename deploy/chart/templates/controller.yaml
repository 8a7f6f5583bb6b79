apiVersion: apps/v1
kind: Deployment
metadata:
  name: patchbay-controller
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-controller" }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: patchbay-controller}
  template:
    metadata:
      labels: {{ include "patchbay.podLabels" (dict "name" "patchbay-controller" "workload" .Values.controller) }}
      {{- with .Values.controller.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "patchbay.placement" (dict "root" . "workload" .Values.controller) | nindent 6 }}
      serviceAccountName: patchbay-controller
      containers:
        # No port is declared: on the host's network, that would keep a second replica off the node.
        - name: controller
          {{- include "patchbay.image" . | nindent 10 }}
          command: [patchbay, controller]
          args:
            - --mode={{ .Values.mode }}
            - --metrics-address=:{{ .Values.controller.metricsPort }}
            - --log-level={{ .Values.logLevel }}
            {{- if not .Values.rbac.kubevirt }}
            - --no-kubevirt
            {{- end }}
            {{- if not .Values.rbac.neutron }}
            - --no-neutron
            {{- end }}
          {{- if .Values.apiServer.host | default .Values.controller.extraEnv }}
          env:
            {{- if .Values.apiServer.host }}
            {{- include "patchbay.apiServer" . | nindent 12 }}
            {{- end }}
            {{- range .Values.controller.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- end }}
          {{- include "patchbay.probes" .Values.controller.metricsPort | nindent 10 }}
          securityContext:
            runAsNonRoot: true
            # OpenShift assigns a user from the namespace's range, and refuses any other.
            {{- if not (eq .Values.preset "openshift") }}
            runAsUser: 65532
            {{- end }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson .Values.controller.resources }}
