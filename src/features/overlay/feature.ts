import * as z from 'zod';
import { qualifiedName } from '../../model/attachment.ts';
import type { Feature } from '../feature.ts';
import { OverlayStatus } from './membership.ts';
import { validateOverlay } from './network.ts';
import type { OverlayNode } from './node/index.ts';
import { OverlaySettings } from './settings.ts';

export const overlayFeature: Feature<OverlayNode> = {
  name: 'overlay',
  settings: OverlaySettings,
  nodeStatus: z.object({ overlay: OverlayStatus.optional() }),
  drivers: [
    {
      name: 'overlay',
      selectedOnlyBy: 'driver',
      spansNodes: true,
      addressScope: { idOf: (_, network) => qualifiedName(network) },
      keys: ['mtu'],
      check: validateOverlay,
      create: (_, node) => node.driver,
    },
  ],
  rbac: {
    agent: [
      {
        reason: "Reads the other members' public keys and endpoints.",
        group: 'patchbay.dev',
        resources: ['patchbaynodes'],
        verbs: ['list', 'watch'],
      },
      {
        reason: "Reads the overlay's Secret.",
        resources: ['secrets'],
        resourceNames: ['patchbay-overlay'],
        verbs: ['list', 'watch'],
        ownNamespace: true,
      },
    ],
  },
  node: () => import('./node/index.ts'),
  doctor: () => import('./doctor.ts'),
};
