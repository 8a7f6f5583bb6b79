import * as z from 'zod';
import type { Feature } from '../kinds/custom-resource.ts';
import { ADDRESS_CLAIMS, ClaimSpec } from './cluster/address-claim.ts';
import { AddressSettings } from './settings.ts';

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
};
