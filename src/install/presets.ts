/** Their paths are in the chart's files/presets.json. */
export const PRESETS = [
  'kubeadm',
  'k3s',
  'rke2',
  'crio',
  'gke',
  'talos',
  'k0s',
  'microk8s',
  'openshift',
] as const;
