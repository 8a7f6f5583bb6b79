import * as z from 'zod';
import { ovsFeature } from '../features/ovs/feature.ts';
import { sriovFeature } from '../features/sriov/feature.ts';
import { ipamFeature } from '../ipam/feature.ts';
import type { CustomResource } from '../kinds/custom-resource.ts';
import { PATCHBAY_NODES } from '../kinds/patchbay-node.ts';
import { PATCHBAY_CONFIGS } from '../kinds/patchbay-config.ts';
import { neutronFeature } from '../features/neutron/feature.ts';
import { overlayFeature } from '../features/overlay/feature.ts';
import { podsFeature } from '../pods/settings.ts';
import { systemNetworkFeature } from '../features/system-network/feature.ts';

const CAPABILITIES = [
  podsFeature,
  ipamFeature,
  sriovFeature,
  ovsFeature,
  overlayFeature,
  systemNetworkFeature,
  neutronFeature,
];

function joined(section: 'settings' | 'nodeStatus'): z.ZodOptional {
  const fields = CAPABILITIES.flatMap((feature) => Object.entries(feature[section]?.shape ?? {}));
  return z.object(Object.fromEntries(fields)).optional();
}

/** The two objects that every capability has a share in, and then each one's own. */
export const CUSTOM_RESOURCES: readonly CustomResource[] = [
  {
    resource: PATCHBAY_CONFIGS,
    scope: 'Cluster',
    description: "Patchbay's settings for the whole cluster.",
    body: z.object({ spec: joined('settings') }).meta({
      'x-kubernetes-validations': [
        { rule: "self.metadata.name == 'default'", message: 'the PatchbayConfig must be named "default"' },
      ],
    }),
  },
  {
    resource: PATCHBAY_NODES,
    scope: 'Cluster',
    description: "What a node's agent publishes.",
    body: z.object({ status: joined('nodeStatus') }),
    columns: [
      { name: 'Version', type: 'string', jsonPath: '.status.agent.version' },
      { name: 'Mode', type: 'string', jsonPath: '.status.agent.mode' },
      { name: 'Primary', type: 'string', jsonPath: '.status.agent.primaryNetwork' },
      { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
    ],
  },
  ...CAPABILITIES.flatMap(({ crds }) => crds ?? []),
];
