// The AddressClaim: one object for each address in use. Its names and labels must stay the same in every release.
import { hash } from 'node:crypto';
import * as z from 'zod';
import { API_VERSION, Metadata, type Resource } from '../../kube/resource.ts';
import { type Cidr, formatCidr, formatIp, type Ip, networkOf, parseCidr, parseIp } from '../../model/ip.ts';
import type { Interval } from '../intervals.ts';

const Holder = z.object({
  node: z.string(),
  id: z.string().describe("The sandbox's ID or, where there is no Pod, a name that is unique to the holder."),
  interface: z.string(),
  pod: z.string().optional().describe('As namespace/name.'),
  podUid: z.string().optional(),
});
export type Holder = Readonly<z.infer<typeof Holder>>;

/** The object that retains an address between Pods. The resource calls it `keeper`. */
const Retainer = z.object({
  kind: z.string().describe('IPAMClaim, StatefulSet, or the kind of a virtual machine.'),
  namespace: z.string(),
  name: z.string(),
  member: z.string().optional().describe('The network and interface and, for a StatefulSet, the Pod.'),
});
export type Retainer = Readonly<z.infer<typeof Retainer>>;

export const ClaimSpec = z.object({
  address: z.string(),
  prefix: z.int().optional().describe("The prefix length of the range that a Pod's address came from."),
  scope: z.string().optional().describe('The network_name or overlay in which the address is unique.'),
  network: z.string().describe('The network that it was claimed for.'),
  holders: z
    .array(Holder)
    .describe('The interfaces that have it. Only an IPAMClaim or a virtual machine allows more than one.'),
  keeper: Retainer.optional().describe('What keeps the address while no interface has it.'),
});
export type ClaimSpec = Readonly<z.infer<typeof ClaimSpec>>;

const AddressClaim = z.object({ metadata: Metadata, spec: ClaimSpec });
export type AddressClaim = Readonly<z.infer<typeof AddressClaim>>;
export const ADDRESS_CLAIMS: Resource<AddressClaim> = {
  apiVersion: API_VERSION,
  kind: 'AddressClaim',
  plural: 'addressclaims',
  schema: AddressClaim,
};

const BLOCK_LABEL = 'patchbay.dev/block';
const NETWORK_LABEL = 'patchbay.dev/network';
const SUBNET_LABEL = 'patchbay.dev/subnet';
const NAMESPACE_LABEL = 'patchbay.dev/namespace';
const RETAINER_LABEL = 'patchbay.dev/keeper';

function digest(text: string): string {
  return hash('sha256', text).slice(0, 20);
}

/** The text itself if it matches `plain`. Otherwise a sanitised form, with `--` and a hash to keep it unique. */
function safeName(text: string, plain: RegExp): string {
  if (plain.test(text) && !text.includes('--')) return text;
  const words = text
    .toLowerCase()
    .slice(0, 40)
    .match(/[a-z0-9]+/g) ?? ['x'];
  return `${words.join('-')}--${digest(text)}`;
}

function groupsOf({ value }: Ip): string[] {
  return Array.from({ length: 8 }, (_, at) => ((value >> BigInt(112 - 16 * at)) & 0xffffn).toString(16));
}

/** As in `192.0.2.7`, or `storage.2001-db8-0-0-0-0-0-7` in a scope. */
export function claimName(scope: string, ip: Ip): string {
  const address = ip.family === 4 ? formatIp(ip) : groupsOf(ip).join('-');
  return scope ? `${safeName(scope, /^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$/)}.${address}` : address;
}

/** Claims are labelled in blocks of this many addresses. */
const BLOCK = 64n;

/** The 256 addresses around this one, whose claims one list finds. */
export function windowOf(value: bigint): Interval {
  return { first: value & ~255n, last: value | 255n };
}

function blockId(scope: string, { family, value }: Ip): string {
  return digest(claimName(scope, { family, value: value - (value % BLOCK) }));
}

function retainerId({ kind, namespace, name, member }: Retainer): string {
  return digest(JSON.stringify([kind, namespace, name, member]));
}

export function windowSelector(scope: string, { family, value }: Ip): string {
  const { first } = windowOf(value);
  const blocks = [0n, 1n, 2n, 3n].map((at) => blockId(scope, { family, value: first + at * BLOCK }));
  return `${BLOCK_LABEL} in (${blocks.join(',')})`;
}

export function retainerSelector(retainer: Retainer): string {
  return `${RETAINER_LABEL}=${retainerId(retainer)}`;
}

export function namespaceSelector(namespace: string): string {
  return `${NAMESPACE_LABEL}=${namespace}`;
}

export function subnetOf({ address, prefix }: ClaimSpec): Cidr | undefined {
  const cidr = parseCidr(`${address}/${prefix}`);
  return cidr && networkOf(cidr);
}

function subnetId(scope: string | undefined, subnet: Cidr): string {
  return digest(JSON.stringify([scope ?? '', formatCidr(subnet)]));
}

/** The network's claims that come from none of these pools. */
export function earlierSelector(network: string, pools: readonly { scope: string; subnet: Cidr }[]): string {
  const current = pools.map(({ scope, subnet }) => subnetId(scope, subnet));
  return `${NETWORK_LABEL}=${digest(network)},${SUBNET_LABEL} notin (${current.join(',')})`;
}

/** The claims of any network that come from the same scope and subnet as one of these. */
export function subnetSelector(specs: readonly ClaimSpec[]): string {
  const ids = new Set(specs.flatMap((spec) => labelsOf(spec)[SUBNET_LABEL] ?? []));
  return `${SUBNET_LABEL} in (${[...ids].join(',')})`;
}

/** A key for each node rather than a value, since two nodes share a claim during a migration. */
export function nodeSelector(node: string): string {
  return `node.patchbay.dev/${safeName(node, /^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$/)}`;
}

export function labelsOf(spec: ClaimSpec): Record<string, string> {
  const { address, scope = '', network, holders, keeper } = spec;
  const subnet = subnetOf(spec);
  const ip = parseIp(address);
  const namespace = holders[0]?.pod?.split('/')[0] ?? keeper?.namespace;
  return {
    ...(namespace && { [NAMESPACE_LABEL]: namespace }),
    ...(ip && { [BLOCK_LABEL]: blockId(scope, ip) }),
    ...(subnet && { [NETWORK_LABEL]: digest(network), [SUBNET_LABEL]: subnetId(scope, subnet) }),
    ...(keeper && { [RETAINER_LABEL]: retainerId(keeper) }),
    ...Object.fromEntries(holders.map(({ node }) => [nodeSelector(node), ''])),
  };
}
