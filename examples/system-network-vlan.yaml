# VLAN 40 on the card in one PCI slot, whatever each node calls it.
apiVersion: patchbay.dev/v1alpha1
kind: SystemNetwork
metadata:
  name: storage
spec:
  type: VLAN
  vlan:
    id: 40
  parent:
    pciAddress: '0000:02:00.0'
  ipam:
    range: 198.18.2.0/24
    exclude: [198.18.2.0/28]
