// Link names and aliases. They must not change: after an upgrade, the agent finds its links by them.
import { hash } from 'node:crypto';
import { macFromBytes } from '../../../linux/codec.ts';
import type { KernelLink } from '../../../linux/links.ts';

const ALIAS_PREFIX = 'patchbay:';
const LONGEST_NAME = 15;

function digest(text: string, digits = 10): string {
  return hash('sha256', text).slice(0, digits);
}

/**
 * The kinds on whose networks a node can have an interface. Here a network is known by its kind's `prefix` and its
 * name. No object's name has a colon.
 */
export const KINDS = {
  SystemNetwork: { prefix: '', link: 'sys', overlay: 'system', driver: 'system-network' },
  SecondaryNetwork: { prefix: 'secondary:', link: 'sec', overlay: 'secondary', driver: 'secondary-network' },
} as const;
export type Kind = keyof typeof KINDS;

export function objectOf(network: string): { kind: Kind; name: string } {
  const kind = network.startsWith(KINDS.SecondaryNetwork.prefix) ? 'SecondaryNetwork' : 'SystemNetwork';
  return { kind, name: network.slice(KINDS[kind].prefix.length) };
}

export function namesOf(network: string) {
  const { kind, name } = objectOf(network);
  const plain = `${KINDS[kind].link}-${name}`;
  const fits = plain.length <= LONGEST_NAME && !name.includes('.');
  const link = fits ? plain : `${plain.slice(0, 8).replaceAll('.', '-')}_${digest(network, 6)}`;
  return {
    interface: link,
    /** Of its nftables tables. */
    table: `patchbay-${link}`,
    /** Marks the interface as this network's, whatever it is called. */
    alias: (ALIAS_PREFIX + network).slice(0, 255),
    /** The interface's name until it is ready to take its place. */
    temporary: `sysn${digest(network)}`,
    /** No NAD's overlay has a colon in its name. */
    overlay: `${KINDS[kind].overlay}:${name}`,
    port: `sysp${digest(network)}`,
  };
}

/** The network whose interface this is. */
export function networkOfLink({ alias, kind }: KernelLink): string | undefined {
  const marked = alias?.startsWith(ALIAS_PREFIX) && ['macvlan', 'ipvlan', 'veth'].includes(kind ?? '');
  return marked ? alias?.slice(ALIAS_PREFIX.length) : undefined;
}

export function vlanLinkName(parent: KernelLink, id: number): string {
  return `sysv${digest(`${parent.index}.${id}`)}`;
}

export function isOwnVlanLink({ kind, name }: KernelLink): boolean {
  return kind === 'vlan' && /^sysv[0-9a-f]{10}$/.test(name);
}

/** By the parent's name, so that Pods stay on the bridge while a card is replaced. */
export function bridgeName(parent: string, vlan: number | undefined): string {
  return `secb${digest(`${parent}/${vlan ?? 0}`)}`;
}

export function isOwnBridge({ kind, name }: KernelLink): boolean {
  return kind === 'bridge' && /^secb[0-9a-f]{10}$/.test(name);
}

/** Locally administered, and the same after a reboot, so that neighbours' caches stay right. */
export function macOf(node: string, networkUid: string): string {
  return macFromBytes(Buffer.from(`02${digest(`${node}/${networkUid}`)}`, 'hex'));
}
