import type { Feature } from '../kube/feature.ts';

export const ipamFeature: Feature = {};
