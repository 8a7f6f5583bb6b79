# VLAN 100 of the Open vSwitch bridge br1, which each node must have.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: ovs-100
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "ovs",
      "bridge": "br1",
      "vlan": 100,
      "ipam": {"type": "whereabouts", "range": "198.51.100.0/24"}
    }
---
# A trunk for a Pod that tags its own frames.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: ovs-trunk
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "ovs",
      "bridge": "br1",
      "trunk": [{"id": 100}, {"minID": 200, "maxID": 202}]
    }
