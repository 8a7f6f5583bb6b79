// Native drivers for the reference plugins' configs.
import type { Feature } from '../feature.ts';
import { bridge } from './bridge/index.ts';
import { hostDevice } from './host-device/index.ts';
import { ipvlan } from './ipvlan.ts';
import { macvlan } from './macvlan.ts';
import { vlan } from './vlan.ts';

export const linksFeature: Feature = {
  name: 'links',
  drivers: [bridge, macvlan, ipvlan, vlan, hostDevice],
  node: () => import('./node.ts'),
};
