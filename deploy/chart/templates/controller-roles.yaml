apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: patchbay-controller
  labels: {{ include "patchbay.labels" "patchbay-controller" }}
rules:
  - {apiGroups: [''], resources: [pods], verbs: [get]}
  # It writes annotations: the address slot, the migration interface, and Neutron's PCI details.
  - {apiGroups: [''], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [''], resources: [events], verbs: [create]}
  # That namespace's UID marks this cluster's Neutron ports.
  - {apiGroups: [''], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [patchbay.dev], resources: [patchbayconfigs, patchbaynodes, systemnetworks], verbs: [get, list, watch]}
  - {apiGroups: [patchbay.dev], resources: [addressclaims, neutronports], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [patchbay.dev], resources: [systemnetworks/status, neutronports/status], verbs: [patch]}
  # A dead node's entries in Whereabouts' records, during a switch-over.
  - {apiGroups: [whereabouts.cni.cncf.io], resources: [ippools], verbs: [list, patch]}
  - {apiGroups: [whereabouts.cni.cncf.io], resources: [overlappingrangeipreservations], verbs: [get, delete]}
  # What keeps an address between Pods.
  - {apiGroups: [k8s.cni.cncf.io], resources: [ipamclaims], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch]}
  # KubeVirt's migration network.
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [get, list, watch, patch]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [patchbay-admission]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: patchbay-controller
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ include "patchbay.labels" "patchbay-controller" }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [patchbay-controller], verbs: [get, patch]}
  # The PatchbayConfig chooses the name of the one with Neutron's credentials.
  - {apiGroups: [''], resources: [secrets], verbs: [get]}
  - {apiGroups: [''], resources: [secrets], resourceNames: [patchbay-admission], verbs: [patch]}
