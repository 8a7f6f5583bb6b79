import type { Feature } from '../feature.ts';
import { PathCheckStatus } from './migration/report.ts';
import { MigrationSettings } from './migration/settings.ts';

export const kubeVirtFeature: Feature = {
  name: 'kubevirt',
  settings: MigrationSettings,
  nodeStatus: PathCheckStatus,
  rbac: {
    controller: [
      { reason: 'Annotates each Node with its migration interface.', resources: ['nodes'], verbs: ['patch'] },
      {
        reason: "Maintains the NAD of KubeVirt's migration network.",
        group: 'k8s.cni.cncf.io',
        resources: ['network-attachment-definitions'],
        verbs: ['get', 'list', 'watch', 'create', 'patch', 'delete'],
        onlyFor: 'kubevirt',
      },
      {
        reason: 'Points KubeVirt at that NAD.',
        group: 'kubevirt.io',
        resources: ['kubevirts'],
        verbs: ['get', 'list', 'watch', 'patch'],
        onlyFor: 'kubevirt',
      },
      {
        reason: 'Finds the node of a VM that is about to migrate.',
        group: 'kubevirt.io',
        resources: ['virtualmachineinstances'],
        verbs: ['get'],
        onlyFor: 'kubevirt',
      },
    ],
  },
  node: () => import('./node.ts'),
  cluster: () => import('./cluster.ts'),
  admission: () => import('./migration/admission.ts'),
};
