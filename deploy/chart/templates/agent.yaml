{{- $preset := index (.Files.Get "files/presets.json" | fromJson) .Values.preset }}
{{- $bin := .Values.paths.cniBinDir | default $preset.cniBinDir }}
{{- $conf := .Values.paths.cniConfDir | default $preset.cniConfDir }}
{{- $kubelet := .Values.paths.kubeletDir | default $preset.kubeletDir }}
{{- $resources := printf "%s/pod-resources" $kubelet }}
{{- $registry := printf "%s/plugins_registry" $kubelet }}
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
      labels: {{ include "patchbay.podLabels" (dict "name" "patchbay-agent" "workload" .Values.agent) }}
      {{- with .Values.agent.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "patchbay.placement" (dict "root" . "workload" .Values.agent) | nindent 6 }}
      hostPID: true
      serviceAccountName: patchbay-agent
      terminationGracePeriodSeconds: 10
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
            {{- if not .Values.rbac.kubevirt }}
            - --no-kubevirt
            {{- end }}
            {{- if not .Values.rbac.neutron }}
            - --no-neutron
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # Left to their defaults, V8's young generation and glibc's arenas keep about 30 MiB after one burst.
            - {name: NODE_OPTIONS, value: --max-semi-space-size=2}
            - {name: MALLOC_ARENA_MAX, value: "1"}
            {{- if .Values.apiServer.host }}
            {{- include "patchbay.apiServer" . | nindent 12 }}
            {{- end }}
            {{- range .Values.agent.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.agent.metricsPort }}}
          {{- include "patchbay.probes" "metrics" | nindent 10 }}
          securityContext: {privileged: true}
          resources: {{ toJson .Values.agent.resources }}
          # Each folder has the same path inside, so that paths from the runtime and for plugins need no mapping.
          # The runtime's and Open vSwitch's sockets and the configs of empty NADs are reached through /proc/1/root.
          volumeMounts:
            - {name: cni-bin, mountPath: {{ toJson $bin }}}
            - {name: cni-conf, mountPath: {{ toJson $conf }}}
            - {name: cni-state, mountPath: /var/lib/cni}
            - {name: state, mountPath: /var/lib/patchbay}
            - {name: pod-resources, mountPath: {{ toJson $resources }}}
            - {name: plugin-registry, mountPath: {{ toJson $registry }}}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: device-info, mountPath: /var/run/k8s.cni.cncf.io}
            # Process 1 does not see these where the runtime has a mount namespace of its own.
            - {name: netns, mountPath: /var/run/netns, mountPropagation: HostToContainer}
            # The overlay's namespace is mounted here, and must outlive the Pod.
            - {name: run, mountPath: /run/patchbay, mountPropagation: Bidirectional}
      volumes:
        - {name: cni-bin, hostPath: {type: DirectoryOrCreate, path: {{ toJson $bin }}}}
        - {name: cni-conf, hostPath: {type: DirectoryOrCreate, path: {{ toJson $conf }}}}
        - {name: cni-state, hostPath: {type: DirectoryOrCreate, path: /var/lib/cni}}
        - {name: state, hostPath: {type: DirectoryOrCreate, path: /var/lib/patchbay}}
        - {name: pod-resources, hostPath: {type: DirectoryOrCreate, path: {{ toJson $resources }}}}
        - {name: plugin-registry, hostPath: {type: DirectoryOrCreate, path: {{ toJson $registry }}}}
        - {name: cdi, hostPath: {type: DirectoryOrCreate, path: /var/run/cdi}}
        - {name: device-info, hostPath: {type: DirectoryOrCreate, path: /var/run/k8s.cni.cncf.io}}
        - {name: netns, hostPath: {type: DirectoryOrCreate, path: /var/run/netns}}
        - {name: run, hostPath: {type: DirectoryOrCreate, path: /run/patchbay}}
