# A VF from the pool "fast", as a port of the Neutron network "provider". Needs neutron-config.yaml.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: provider
  namespace: telco
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "type": "patchbay",
      "driver": "sriov",
      "pool": "fast",
      "ipam": { "type": "neutron", "network": "provider" }
    }
