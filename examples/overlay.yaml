# An encrypted network across nodes that share no layer 2. It needs nothing but this NAD.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: private
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "patchbay",
      "driver": "overlay",
      "ipam": { "type": "whereabouts", "range": "10.200.0.0/24" }
    }
