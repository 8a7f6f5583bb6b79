# A VF of a card in switchdev mode. Its representor joins the bridge that holds the card's uplink.
# A Pod that uses this network requests the resource example.com/switchdev.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: offload
  annotations:
    k8s.v1.cni.cncf.io/resourceName: example.com/switchdev
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "ovs",
      "vlan": 100,
      "mtu": 1400,
      "ipam": {"type": "static"}
    }
