// A SystemNetwork's spec, validated and normalized. It is stored in the node's record.
import * as z from 'zod';
import { parsePciAddress } from '../../linux/pci.ts';
import { Fault } from '../../model/fault.ts';
import { formatCidr, networkOf, parseCidr } from '../../model/ip.ts';
import { parseHardwareAddress } from '../../model/mac.ts';
import { quote } from '../../model/text.ts';
import { Ipam, Parent, type Spec } from './system-network.ts';

export const Layout = z.object({
  /** In canonical spelling. Absent on an overlay. */
  parent: Parent.optional(),
  vlan: z.int().optional(),
  mtu: z.int().optional(),
  ipam: Ipam,
  subnet: z.string(),
});
export type Layout = Readonly<z.infer<typeof Layout>>;

const MINIMUM_MTU = { 4: 576, 6: 1280 } as const;

function invalid(field: string, problem: string): Fault {
  return new Fault('InvalidSpec', `spec.${field}: ${problem}`);
}

function parseSubnet(text: string): string | undefined {
  const cidr = parseCidr(text.trim());
  return cidr && formatCidr(networkOf(cidr));
}

function parseMacPrefix(text: string): string | undefined {
  const bytes = text.replace(/[:-]$/, '');
  if (/^[0-9a-f]{2}[:-]?([0-9a-f]{2})?$/i.test(bytes)) return bytes.toLowerCase().match(/\w\w/g)?.join(':');
  return [3, 4, 5, 6].map((length) => parseHardwareAddress(bytes, length)).find(Boolean);
}

function parentOf({ type, parent = {} }: Spec): Parent | undefined {
  const given = Object.values(parent).some(Boolean);
  if (type === 'Overlay') {
    if (given) throw invalid('parent', "an Overlay runs over the node's own network; remove this field");
    return undefined;
  }
  if (!given)
    throw invalid('parent', `type ${type} needs one; give its name, macPrefix, pciAddress or subnet`);
  const read = (field: keyof Parent, parse: (text: string) => string | undefined, example: string) => {
    const text = parent[field];
    if (text && !parse(text))
      throw invalid(`parent.${field}`, `${quote(text)} is not of the form ${example}`);
    return text ? parse(text) : undefined;
  };
  return {
    name: parent.name || undefined,
    macPrefix: read('macPrefix', parseMacPrefix, '3c:fd:fe'),
    pciAddress: read('pciAddress', parsePciAddress, '0000:3b:00.1'),
    subnet: read('subnet', parseSubnet, '192.0.2.0/24'),
  };
}

function vlanOf({ type, vlan }: Spec): number | undefined {
  if (type !== 'VLAN') {
    if (vlan) throw invalid('vlan', `type ${type} is untagged; remove this field, or use type VLAN`);
    return undefined;
  }
  if (!vlan) throw invalid('vlan.id', 'type VLAN needs one, from 1 to 4094');
  if (vlan.id < 1 || vlan.id > 4094) throw invalid('vlan.id', `${vlan.id} is out of range; use 1 to 4094`);
  return vlan.id;
}

/** Throws a Fault that names the bad field. The rest of `ipam` is validated by the allocator. */
export function layoutOf(spec: Spec): Layout {
  const { ipam, mtu } = spec;
  const cidr = parseCidr(ipam.range.split('-').at(-1)?.trim() ?? '');
  if (!cidr) throw invalid('ipam.range', `${quote(ipam.range)} is not a range such as 192.0.2.0/24`);
  const minimum = MINIMUM_MTU[cidr.family];
  if (mtu !== undefined && (mtu < minimum || mtu > 65_535))
    throw invalid('mtu', `${mtu} is out of range for IPv${cidr.family}; use ${minimum} to 65535`);
  return { parent: parentOf(spec), vlan: vlanOf(spec), mtu, ipam, subnet: formatCidr(networkOf(cidr)) };
}
