// What the config of a NAD on a system network says. Pure.
import * as z from 'zod';
import type { LinkRequest } from '../../model/driver.ts';
import type { Warning } from '../../model/fault.ts';
import { parseOrFault } from '../../model/schema.ts';

const Config = z.object({ systemNetwork: z.string('give the name of a SystemNetwork').min(1).max(253) });

export function networkIn({ plugin }: LinkRequest): string {
  return parseOrFault(Config, plugin, 'InvalidNetwork').systemNetwork;
}

export function validateSystemNetwork(request: LinkRequest): Warning[] {
  networkIn(request);
  return ['master', 'vlan', 'mtu']
    .filter((key) => key in request.plugin)
    .map((key) => ({ message: `"${key}" has no effect: the SystemNetwork decides it`, path: [key] }));
}
