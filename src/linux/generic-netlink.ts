import { attribute, type AttributeList, Attributes } from './codec.ts';
import type { Namespace } from './namespace.ts';
import { NETLINK_GENERIC, type Request } from './netlink-socket.ts';

const GENL_ID_CTRL = 16;
const CTRL_CMD_GETFAMILY = 3;
const CTRL_ATTR = { FAMILY_ID: 1, FAMILY_NAME: 2 } as const;
const HEADER_BYTES = 4;

export interface GenericCommand {
  readonly operation: string;
  readonly command: number;
  readonly flags?: number;
  readonly attributes: AttributeList;
}

/** A command of version 1 to the family with this number. */
export function genericRequest(family: number, { command, attributes, ...rest }: GenericCommand): Request {
  return {
    ...rest,
    protocol: NETLINK_GENERIC,
    type: family,
    payload: [Buffer.of(command, 1, 0, 0), ...attributes],
  };
}

export function genericReply(payload: Buffer): Attributes {
  return new Attributes(payload.subarray(HEADER_BYTES));
}

/** A family gets its number when its module is loaded. Fails with ENOENT where the kernel has no such family. */
export function familyId(namespace: Namespace, name: string): number {
  const [reply] = namespace.request(
    genericRequest(GENL_ID_CTRL, {
      operation: `find the netlink family ${name}`,
      command: CTRL_CMD_GETFAMILY,
      attributes: [attribute.string(CTRL_ATTR.FAMILY_NAME, name)],
    }),
  );
  return (reply && genericReply(reply).u16(CTRL_ATTR.FAMILY_ID)) ?? 0;
}
