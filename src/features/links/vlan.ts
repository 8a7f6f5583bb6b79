import * as z from 'zod';
import { attribute } from '../../linux/codec.ts';
import { COMMON_KEYS, configReader, LinkName, Mtu, VlanId } from './config-reader.ts';
import { defineStackedDriver } from './stacked/define.ts';

const IFLA_VLAN_ID = 1;

const Config = z
  .object({
    ...COMMON_KEYS,
    master: LinkName.optional(),
    vlanId: VlanId.default(0),
    mtu: Mtu.optional(),
    linkInContainer: z.boolean().optional(),
  })
  .refine(({ master }) => master !== undefined, {
    path: ['master'],
    error: 'name the link that carries the VLAN',
  });

export const vlan = defineStackedDriver({
  config: configReader('vlan', Config),
  mac: 'inherited',
  data: ({ vlanId }, lease) => [attribute.u16(IFLA_VLAN_ID, lease?.vlan ?? vlanId)],
});
