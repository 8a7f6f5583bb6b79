import * as z from 'zod';
import type { Feature } from '../../kinds/custom-resource.ts';
import { OverlayStatus } from './membership.ts';
import { OverlaySettings } from './settings.ts';

export const overlayFeature: Feature = {
  settings: OverlaySettings,
  nodeStatus: z.object({ overlay: OverlayStatus.optional() }),
};
