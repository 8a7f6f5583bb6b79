# Antrea's VLAN network. The PatchbayConfig names the bridge:
#   kubectl patch patchbayconfig default --type merge -p '{"spec": {"antrea": {"bridge": "br1"}}}'
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: antrea-100
spec:
  config: |
    {
      "cniVersion": "0.3.0",
      "type": "antrea",
      "networkType": "vlan",
      "vlan": 100,
      "ipam": {"type": "whereabouts", "range": "198.51.100.0/24"}
    }
