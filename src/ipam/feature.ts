import * as z from 'zod';
import type { Feature } from '../kube/feature.ts';
import { ADDRESS_CLAIMS, ClaimSpec } from './address-claim.ts';
import { AddressSettings } from './settings.ts';

const READ = ['get', 'list', 'watch'];
const claims = { apiGroups: ['patchbay.dev'], resources: ['addressclaims'] };
const pods = { apiGroups: [''], resources: ['pods'], verbs: ['get'] };
const leases = { apiGroups: ['coordination.k8s.io'], resources: ['leases'] };

export const ipamFeature: Feature = {
  crds: [
    {
      resource: ADDRESS_CLAIMS,
      scope: 'Cluster',
      body: z.object({ spec: ClaimSpec }),
      description: 'One address of a cluster-wide pool, and who has it.',
      columns: [
        { name: 'Address', type: 'string', jsonPath: '.spec.address' },
        { name: 'Network', type: 'string', jsonPath: '.spec.network' },
        { name: 'Pod', type: 'string', jsonPath: '.spec.holders[*].pod' },
        { name: 'Node', type: 'string', jsonPath: '.spec.holders[*].node' },
        { name: 'Interface', type: 'string', jsonPath: '.spec.holders[*].interface', priority: 1 },
        { name: 'Kept by', type: 'string', jsonPath: '.spec.keeper.name', priority: 1 },
        { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
      ],
    },
  ],
  settings: AddressSettings,
  agent: {
    cluster: [
      { ...claims, verbs: [...READ, 'create', 'patch', 'delete'] },
      pods,
      { apiGroups: ['k8s.cni.cncf.io'], resources: ['ipamclaims'], verbs: ['get'] },
      { apiGroups: ['k8s.cni.cncf.io'], resources: ['ipamclaims/status'], verbs: ['patch'] },
    ],
  },
  controller: {
    cluster: [
      { ...claims, verbs: [...READ, 'patch', 'delete'] },
      pods,
      { apiGroups: [''], resources: ['nodes'], verbs: [...READ, 'patch'] },
      { apiGroups: [''], resources: ['events'], verbs: ['create'] },
      { apiGroups: ['patchbay.dev'], resources: ['patchbayconfigs'], verbs: READ },
      { apiGroups: ['k8s.cni.cncf.io'], resources: ['ipamclaims'], verbs: READ },
      { apiGroups: ['apps'], resources: ['statefulsets'], verbs: READ },
    ],
    namespace: [{ ...leases, verbs: ['get', 'create', 'patch'] }],
  },
};
