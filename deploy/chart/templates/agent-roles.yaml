# RBAC cannot tell one node's agent from another's. agent-policy.yaml narrows the writes that are granted here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: patchbay-agent
  labels: {{ include "patchbay.labels" "patchbay-agent" }}
rules:
  - {apiGroups: [''], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [''], resources: [events], verbs: [create]}
  {{- if eq .Values.mode "primary" }}
  - {apiGroups: [''], resources: [pods/status], verbs: [patch]}
  {{- end }}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get, list, watch]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [ipamclaims], verbs: [get]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [ipamclaims/status], verbs: [patch]}
  - {apiGroups: [patchbay.dev], resources: [patchbayconfigs, systemnetworks], verbs: [get, list, watch]}
  - {apiGroups: [patchbay.dev], resources: [patchbaynodes], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [patchbay.dev], resources: [addressclaims, neutronports], verbs: [get, list, watch, create, patch, delete]}
  # While nodes that still run Whereabouts give addresses from the same ranges.
  - {apiGroups: [whereabouts.cni.cncf.io], resources: [ippools], verbs: [get, list, create, patch]}
  - {apiGroups: [whereabouts.cni.cncf.io], resources: [overlappingrangeipreservations], verbs: [get, create, delete]}
  # To show the range block that takes the place of one of Antrea's pools.
  - {apiGroups: [crd.antrea.io], resources: [ippools], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: patchbay-agent
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-agent" }}
rules:
  # The turns of a NAD's live update.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch, delete]}
  - {apiGroups: [''], resources: [secrets], resourceNames: [patchbay-overlay], verbs: [list, watch]}
  # To tell an upgrade from an uninstall.
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [patchbay-agent], verbs: [get]}
