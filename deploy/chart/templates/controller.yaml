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
      labels: {{ include "patchbay.labels" "patchbay-controller" }}
    spec:
      {{- include "patchbay.placement" (dict "root" . "selector" .Values.controller.nodeSelector) | nindent 6 }}
      serviceAccountName: patchbay-controller
      priorityClassName: {{ toJson .Values.controller.priorityClassName }}
      tolerations: {{ toJson .Values.controller.tolerations }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: patchbay-controller}
      containers:
        # No port is declared: on the host's network, that would keep a second replica off the node.
        - name: controller
          {{- include "patchbay.image" . | nindent 10 }}
          command: [patchbay, controller]
          args:
            - --mode={{ .Values.mode }}
            - --metrics-address=:{{ .Values.controller.metricsPort }}
            - --log-level={{ .Values.logLevel }}
          {{- if .Values.apiServer.host }}
          env:
            {{- include "patchbay.apiServer" . | nindent 12 }}
          {{- end }}
          {{- include "patchbay.probes" .Values.controller.metricsPort | nindent 10 }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson .Values.controller.resources }}
