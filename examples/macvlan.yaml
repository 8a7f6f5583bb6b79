# A macvlan network on each node's sec0, with addresses from one cluster-wide pool.
# Change "master" to a link that your nodes have.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: blue
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "macvlan",
      "master": "sec0",
      "ipam": { "type": "whereabouts", "range": "192.0.2.0/24" }
    }
