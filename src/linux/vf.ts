// What a PF keeps about each of its VFs, as `ip link set PF vf N` writes it.
import * as z from 'zod';
import { attribute, Attributes, macFromBytes, macToBytes } from './codec.ts';
import { findLink, getLink, type KernelLink, linkHeader, RTM_SETLINK } from './links.ts';
import type { Namespace } from './namespace.ts';
import { parsePciAddress } from './pci.ts';

const RTEXT_FILTER_VF = 1;
const IFLA_VFINFO_LIST = 22;
const IFLA_PARENT_DEV_NAME = 56;
const IFLA_VF_INFO = 1;
const IFLA_VF = { MAC: 1, VLAN: 2, SPOOFCHK: 4, LINK_STATE: 5, RATE: 6, TRUST: 9, VLAN_LIST: 12 } as const;
const IFLA_VF_VLAN_INFO = 1;
const ETH_P_8021AD = 0x88a8;
const LINK_STATES = ['auto', 'enable', 'disable'] as const;

/** The PF's record of a VF whose MAC nobody has set. */
export const NO_MAC = '00:00:00:00:00:00';

export const VfSettings = z.object({
  mac: z.string(),
  vlan: z.object({ id: z.int(), qos: z.int(), protocol: z.enum(['802.1q', '802.1ad']) }),
  /** In Mbit/s. Zero is no limit. */
  rate: z.object({ min: z.int(), max: z.int() }),
  /** These three are absent where the card does not report them. */
  spoofCheck: z.boolean().optional(),
  trust: z.boolean().optional(),
  linkState: z.enum(LINK_STATES).optional(),
});
export type VfSettings = Readonly<z.infer<typeof VfSettings>>;

/** The device behind a link, such as its PCI address. Kernels before 5.14 do not say. */
export function deviceOf(link: KernelLink): string | undefined {
  return link.attributes.string(IFLA_PARENT_DEV_NAME);
}

/** A link that names no PCI device, as on older kernels and under virtio, may belong to any, unless it is virtual. */
export function mayBelongTo(link: KernelLink, address: string): boolean {
  const device = parsePciAddress(deviceOf(link) ?? '');
  return device === undefined ? link.kind === undefined : device === address;
}

/** Each of these attributes is a structure of 32-bit words, the first being the VF's index. */
function decodeVf(info: Attributes): VfSettings {
  const word = (type: number, at: number): number | undefined =>
    info.bytes(type, at * 4 + 4)?.readInt32LE(at * 4);
  const flag = (type: number): boolean | undefined => {
    // A card that lacks the setting reports -1.
    const value = word(type, 1) ?? -1;
    return value < 0 ? undefined : value === 1;
  };
  const id = word(IFLA_VF.VLAN, 1) ?? 0;
  const etherType = info.nested(IFLA_VF.VLAN_LIST).bytes(IFLA_VF_VLAN_INFO, 14)?.readUInt16BE(12);
  const protocol = id !== 0 && etherType === ETH_P_8021AD ? '802.1ad' : '802.1q';
  return {
    mac: macFromBytes(info.bytes(IFLA_VF.MAC, 10)?.subarray(4, 10) ?? Buffer.alloc(6)),
    vlan: { id, qos: word(IFLA_VF.VLAN, 2) ?? 0, protocol },
    rate: { min: (word(IFLA_VF.RATE, 1) ?? 0) >>> 0, max: (word(IFLA_VF.RATE, 2) ?? 0) >>> 0 },
    spoofCheck: flag(IFLA_VF.SPOOFCHK),
    trust: flag(IFLA_VF.TRUST),
    linkState: LINK_STATES[word(IFLA_VF.LINK_STATE, 1) ?? -1],
  };
}

/** Undefined where the PF is gone or does not list that VF. */
export function readVf(host: Namespace, pf: string, index: number): VfSettings | undefined {
  const infos = findLink(host, pf, RTEXT_FILTER_VF)?.attributes.nested(IFLA_VFINFO_LIST).all(IFLA_VF_INFO);
  const info = infos?.map((one) => new Attributes(one)).find((one) => one.u32(IFLA_VF.MAC) === index);
  return info && decodeVf(info);
}

function encodeVf(index: number, change: Partial<VfSettings>): (Buffer | undefined)[] {
  const words = (...values: number[]): Buffer => Buffer.from(Uint32Array.of(index, ...values).buffer);
  const flag = (value: boolean | undefined) => (value === undefined ? undefined : words(Number(value)));
  const { mac, vlan, rate, linkState } = change;
  const address = mac === undefined ? undefined : Buffer.concat([words(), macToBytes(mac)], 36);
  const tag = vlan && words(vlan.id, vlan.qos);
  const serviceTag = tag && Buffer.concat([tag, Uint8Array.of(ETH_P_8021AD >> 8, ETH_P_8021AD & 0xff)], 16);
  return [
    attribute.bytes(IFLA_VF.MAC, address),
    vlan?.protocol === '802.1ad'
      ? attribute.nested(IFLA_VF.VLAN_LIST, [attribute.bytes(IFLA_VF_VLAN_INFO, serviceTag)])
      : attribute.bytes(IFLA_VF.VLAN, tag),
    attribute.bytes(IFLA_VF.RATE, rate && words(rate.min, rate.max)),
    attribute.bytes(IFLA_VF.SPOOFCHK, flag(change.spoofCheck)),
    attribute.bytes(IFLA_VF.TRUST, flag(change.trust)),
    attribute.bytes(IFLA_VF.LINK_STATE, linkState && words(LINK_STATES.indexOf(linkState))),
  ];
}

/** Sends only what `change` has: a card refuses a setting that it lacks, even at its default value. */
export async function writeVf(
  host: Namespace,
  pf: string,
  index: number,
  change: Partial<VfSettings>,
): Promise<void> {
  const list = attribute.nested(IFLA_VFINFO_LIST, [attribute.nested(IFLA_VF_INFO, encodeVf(index, change))]);
  const payload = [linkHeader(getLink(host, pf).index), list];
  await host.requestOffLoop({ operation: `configure VF ${index} of ${pf}`, type: RTM_SETLINK, payload });
}
