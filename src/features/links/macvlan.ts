import * as z from 'zod';
import { attribute } from '../../linux/codec.ts';
import { COMMON_KEYS, configReader, LinkName, Mac, MacHolder, Mtu } from './config-reader.ts';
import { defineStackedDriver } from './stacked/define.ts';

const IFLA_MACVLAN = { MODE: 1, BC_QUEUE_LEN: 7 } as const;
const MODES = { private: 1, vepa: 2, bridge: 4, passthru: 8 } as const;

const Config = z.object({
  ...COMMON_KEYS,
  master: LinkName.optional(),
  mode: z.enum(['', 'bridge', 'private', 'vepa', 'passthru']).optional(),
  mtu: Mtu.optional(),
  mac: Mac.optional(),
  linkInContainer: z.boolean().optional(),
  bcqueuelen: z.uint32().optional(),
  runtimeConfig: MacHolder.optional(),
});

export const macvlan = defineStackedDriver({
  config: configReader('macvlan', Config),
  mac: 'own',
  data: ({ mode, bcqueuelen }) => [
    attribute.u32(IFLA_MACVLAN.MODE, MODES[mode || 'bridge']),
    attribute.u32(IFLA_MACVLAN.BC_QUEUE_LEN, bcqueuelen || undefined),
  ],
});
