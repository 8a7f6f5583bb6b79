// The routing of a Pod that has several links.
import type { Feature } from '../feature.ts';
import { defaultRouteStep } from './default-route.ts';

export const routesFeature: Feature = {
  name: 'routes',
  steps: [{ create: ({ podNetns }) => defaultRouteStep(podNetns) }],
};
