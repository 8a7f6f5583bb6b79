import * as z from 'zod';
import type { Feature } from '../kube/feature.ts';
import { OverlayStatus } from './membership.ts';
import { OverlaySettings } from './settings.ts';

export const overlayFeature: Feature = {
  settings: OverlaySettings,
  nodeStatus: z.object({ overlay: OverlayStatus.optional() }),
};
