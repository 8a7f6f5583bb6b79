import * as z from 'zod';
import { attribute } from '../../linux/codec.ts';
import type { Host } from '../../linux/host.ts';
import type { Driver } from '../../model/driver.ts';
import { COMMON_KEYS, configReader, LinkName, Mtu, VlanId } from './native-config.ts';
import { stackedDriver } from './stacked-link.ts';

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

export const vlanConfig = configReader('vlan', Config, { vlan: 'write "vlanId"' });

export function vlanDriver(host: Host): Driver {
  return stackedDriver(host, {
    name: 'vlan',
    config: vlanConfig,
    mac: 'inherited',
    data: ({ vlanId }, lease) => [attribute.u16(IFLA_VLAN_ID, lease?.vlan ?? vlanId)],
  });
}
