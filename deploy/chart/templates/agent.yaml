{{- $preset := index (.Files.Get "files/presets.json" | fromJson) .Values.preset }}
{{- $bin := .Values.paths.cniBinDir | default $preset.cniBinDir }}
{{- $conf := .Values.paths.cniConfDir | default $preset.cniConfDir }}
{{- $kubelet := .Values.paths.kubeletDir | default $preset.kubeletDir }}
{{- $resources := printf "%s/pod-resources" $kubelet }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: patchbay-agent
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-agent" }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: patchbay-agent}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: {{ toJson .Values.agent.maxUnavailable }}}
  template:
    metadata:
      labels: {{ include "patchbay.labels" "patchbay-agent" }}
    spec:
      {{- include "patchbay.placement" (dict "root" . "selector" .Values.agent.nodeSelector) | nindent 6 }}
      hostPID: true
      serviceAccountName: patchbay-agent
      priorityClassName: {{ toJson .Values.agent.priorityClassName }}
      terminationGracePeriodSeconds: 10
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          {{- include "patchbay.image" . | nindent 10 }}
          command: [patchbay, agent]
          args:
            - --node-name=$(NODE_NAME)
            - --pod-name=$(POD_NAME)
            - --mode={{ .Values.mode }}
            - {{ printf "--cni-bin-dir=%s" $bin | toJson }}
            - {{ printf "--cni-conf-dir=%s" $conf | toJson }}
            - {{ printf "--kubelet-dir=%s" $kubelet | toJson }}
            {{- with .Values.paths.runtimeSocket | default $preset.runtimeSocket }}
            - {{ printf "--runtime-socket=%s" . | toJson }}
            {{- end }}
            - --metrics-address=:{{ .Values.agent.metricsPort }}
            - --log-level={{ .Values.logLevel }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # Left to their defaults, V8's young generation and glibc's arenas keep about 30 MiB after one burst.
            - {name: NODE_OPTIONS, value: --max-semi-space-size=1}
            - {name: MALLOC_ARENA_MAX, value: "1"}
            {{- if .Values.apiServer.host }}
            {{- include "patchbay.apiServer" . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.agent.metricsPort }}}
          {{- include "patchbay.probes" "metrics" | nindent 10 }}
          securityContext: {privileged: true}
          resources: {{ toJson .Values.agent.resources }}
          # Each folder has the same path inside, so that paths from the runtime and for plugins need no mapping.
          volumeMounts:
            - {name: cni-bin, mountPath: {{ toJson $bin }}}
            - {name: cni-conf, mountPath: {{ toJson $conf }}}
            - {name: nad-conf, mountPath: /etc/cni/multus/net.d, readOnly: true}
            - {name: cni-state, mountPath: /var/lib/cni}
            - {name: state, mountPath: /var/lib/patchbay}
            - {name: pod-resources, mountPath: {{ toJson $resources }}}
            # The runtime's and Open vSwitch's sockets, device-info files, and namespaces as they are mounted.
            - {name: host-run, mountPath: /run, mountPropagation: HostToContainer}
            - {name: netns, mountPath: /run/netns, mountPropagation: Bidirectional}
            - {name: run, mountPath: /run/patchbay, mountPropagation: Bidirectional}
      volumes:
        - {name: cni-bin, hostPath: {type: DirectoryOrCreate, path: {{ toJson $bin }}}}
        - {name: cni-conf, hostPath: {type: DirectoryOrCreate, path: {{ toJson $conf }}}}
        - {name: nad-conf, hostPath: {type: DirectoryOrCreate, path: /etc/cni/multus/net.d}}
        - {name: cni-state, hostPath: {type: DirectoryOrCreate, path: /var/lib/cni}}
        - {name: state, hostPath: {type: DirectoryOrCreate, path: /var/lib/patchbay}}
        - {name: pod-resources, hostPath: {type: DirectoryOrCreate, path: {{ toJson $resources }}}}
        - {name: host-run, hostPath: {type: DirectoryOrCreate, path: /run}}
        - {name: netns, hostPath: {type: DirectoryOrCreate, path: /run/netns}}
        - {name: run, hostPath: {type: DirectoryOrCreate, path: /run/patchbay}}
