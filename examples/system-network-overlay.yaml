# An encrypted network between the nodes, for clusters with no spare link.
apiVersion: patchbay.dev/v1alpha1
kind: SystemNetwork
metadata:
  name: encrypted
spec:
  type: Overlay
  ipam:
    range: 198.18.1.0/24
