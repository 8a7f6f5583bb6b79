# One IPv4 and one IPv6 address for each Pod, unique across the cluster.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: storage
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "macvlan",
      "master": "sec0",
      "ipam": {
        "type": "whereabouts",
        "network_name": "storage",
        "ipRanges": [
          { "range": "198.51.100.10-198.51.100.200/24" },
          { "range": "2001:db8:51::/64" }
        ]
      }
    }
