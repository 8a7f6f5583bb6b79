# Runs wireguard-go apart from the agent, so that traffic flows while the agent's Pod is replaced.
# On a node with no overlay, or with WireGuard in its kernel, the Pod is a shell asleep on a FIFO.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: patchbay-wireguard-go
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-wireguard-go" }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: patchbay-wireguard-go}
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {{ include "patchbay.podLabels" (dict "name" "patchbay-wireguard-go" "workload" .Values.agent) }}
      {{- with .Values.agent.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "patchbay.placement" (dict "root" . "workload" .Values.agent) | nindent 6 }}
      automountServiceAccountToken: false
      {{- if eq .Values.preset "openshift" }}
      serviceAccountName: patchbay-wireguard-go
      {{- end }}
      containers:
        - name: wireguard-go
          {{- include "patchbay.image" . | nindent 10 }}
          # A shell that is PID 1 gets only the signals that it traps, and acts on them only in `wait`.
          command:
            - /bin/sh
            - -c
            - |
              trap exit TERM INT
              fifo=/var/run/wireguard/start
              while [ -p $fifo ] || mkfifo -m 600 $fifo; do
                read -r link < $fifo && /usr/bin/wireguard-go --foreground "$link"
              done &
              wait
          env: [{name: WG_PROCESS_FOREGROUND, value: '1'}]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: sockets, mountPath: /var/run/wireguard}
            - {name: tun, mountPath: /dev/net}
      volumes:
        - {name: sockets, hostPath: {type: DirectoryOrCreate, path: /run/patchbay/overlay/wireguard-go}}
        - {name: tun, hostPath: {type: DirectoryOrCreate, path: /dev/net}}
