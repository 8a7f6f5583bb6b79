import * as z from 'zod';
import type { Feature } from '../kube/feature.ts';
import { launcherDaemonSet } from './launcher.ts';
import { OverlayStatus } from './membership.ts';
import { KEY_SECRET, OverlaySettings } from './settings.ts';

export const overlayFeature: Feature = {
  settings: OverlaySettings,
  nodeStatus: z.object({ overlay: OverlayStatus.optional() }),
  agent: {
    cluster: [{ apiGroups: ['patchbay.dev'], resources: ['patchbaynodes'], verbs: ['list', 'watch'] }],
    namespace: [
      { apiGroups: [''], resources: ['secrets'], resourceNames: [KEY_SECRET], verbs: ['list', 'watch'] },
    ],
  },
  objects: (install) => [launcherDaemonSet(install)],
};
