import * as z from 'zod';
import { ovsFeature } from '../drivers/ovs/feature.ts';
import { sriovFeature } from '../drivers/sriov/feature.ts';
import { ipamFeature } from '../ipam/feature.ts';
import { admissionFeature } from '../kube/admission-webhooks.ts';
import type { Feature } from '../kube/feature.ts';
import { PATCHBAY_NODES } from '../kube/patchbay-node.ts';
import { PATCHBAY_CONFIGS } from '../kube/settings.ts';
import { neutronFeature } from '../neutron/feature.ts';
import { overlayFeature } from '../overlay/feature.ts';
import { podsFeature } from '../pods/feature.ts';
import { systemNetworkFeature } from '../system-network/feature.ts';

const CAPABILITIES = [
  podsFeature,
  ipamFeature,
  sriovFeature,
  ovsFeature,
  overlayFeature,
  systemNetworkFeature,
  neutronFeature,
  admissionFeature,
];

function joined(section: 'settings' | 'nodeStatus'): z.ZodOptional {
  const fields = CAPABILITIES.flatMap((feature) => Object.entries(feature[section]?.shape ?? {}));
  return z.object(Object.fromEntries(fields)).optional();
}

const WATCH = ['get', 'list', 'watch'];

/** The two objects that every capability has a share in, and what the agent needs for them. */
const sharedFeature: Feature = {
  crds: [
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
    },
  ],
  agent: {
    cluster: [
      { apiGroups: [''], resources: ['nodes'], verbs: WATCH },
      { apiGroups: [''], resources: ['events'], verbs: ['create'] },
      { apiGroups: ['patchbay.dev'], resources: [PATCHBAY_CONFIGS.plural], verbs: WATCH },
      {
        apiGroups: ['patchbay.dev'],
        resources: [PATCHBAY_NODES.plural],
        verbs: [...WATCH, 'create', 'patch'],
      },
    ],
  },
};

export const FEATURES: readonly Feature[] = [sharedFeature, ...CAPABILITIES];
