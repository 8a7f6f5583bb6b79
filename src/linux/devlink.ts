import { hasCode } from '../model/fault.ts';
import { attribute } from './codec.ts';
import { familyId, genericReply, genericRequest } from './generic-netlink.ts';
import type { Namespace } from './namespace.ts';

const DEVLINK_CMD_ESWITCH_GET = 29;
const DEVLINK_ATTR = { BUS_NAME: 1, DEV_NAME: 2, ESWITCH_MODE: 25 } as const;

/** A card whose driver has no devlink, or no such setting, is in legacy mode. */
export async function eswitchMode(
  host: Namespace,
  bus: string,
  device: string,
): Promise<'legacy' | 'switchdev'> {
  try {
    // It waits for the card's lock, which a change of mode holds for seconds.
    const [reply] = await host.requestOffLoop(
      genericRequest(familyId(host, 'devlink'), {
        operation: `read the eswitch mode of ${bus}/${device}`,
        command: DEVLINK_CMD_ESWITCH_GET,
        attributes: [
          attribute.string(DEVLINK_ATTR.BUS_NAME, bus),
          attribute.string(DEVLINK_ATTR.DEV_NAME, device),
        ],
      }),
    );
    return reply && genericReply(reply).u16(DEVLINK_ATTR.ESWITCH_MODE) ? 'switchdev' : 'legacy';
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ENODEV', 'EOPNOTSUPP')) return 'legacy';
    throw error;
  }
}
