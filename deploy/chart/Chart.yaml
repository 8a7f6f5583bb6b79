apiVersion: v2
name: patchbay
description: Additional networks for Kubernetes Pods, VMs and nodes, changed while they run
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: '>=1.30.0-0'
keywords: [cni, multus, sriov, ipam]
