import * as z from 'zod';
import { attribute } from '../../linux/codec.ts';
import { COMMON_KEYS, configReader, LinkName, Mtu } from './config-reader.ts';
import { defineStackedDriver } from './stacked/define.ts';

const IFLA_IPVLAN_MODE = 1;
const MODES = { l2: 0, l3: 1, l3s: 2 } as const;

const Config = z.object({
  ...COMMON_KEYS,
  master: LinkName.optional(),
  mode: z.enum(['', 'l2', 'l3', 'l3s']).optional(),
  mtu: Mtu.optional(),
  linkInContainer: z.boolean().optional(),
});

export const ipvlan = defineStackedDriver({
  config: configReader('ipvlan', Config),
  mac: 'fixed',
  readsPrevResult: true,
  data: ({ mode }) => [attribute.u16(IFLA_IPVLAN_MODE, MODES[mode || 'l2'])],
});
