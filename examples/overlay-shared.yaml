# An overlay with IPv4 and IPv6, a lower MTU, and Pods from two more namespaces.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: shared
  annotations:
    patchbay.dev/allowed-namespaces: billing, reports
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "patchbay",
      "driver": "overlay",
      "mtu": 1300,
      "ipam": {
        "type": "whereabouts",
        "ipRanges": [{ "range": "10.201.0.0/24" }, { "range": "fd00:201::/64" }]
      }
    }
