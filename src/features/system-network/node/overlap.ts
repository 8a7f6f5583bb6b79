// Addresses that a node reaches by its default route, and would lose to a range that holds them.
import { lookup } from 'node:dns/promises';
import type { KubeClient } from '../../../kube/client.ts';
import { NODES } from '../../../kube/core.ts';
import { cidrOf } from '../../../linux/addresses.ts';
import { Fault } from '../../../model/fault.ts';
import { contains, parseIp } from '../../../model/ip.ts';

export interface ProtectedAddress {
  readonly owner: string;
  readonly address: string;
}

/** A refused range is tried again every few seconds, on every node. */
const FRESH_MS = 60_000;

export function protectedAddressLookup(
  kube: KubeClient,
  apiServer: () => Promise<URL>,
): () => Promise<ProtectedAddress[]> {
  let known: { at: number; protectedAddresses: ProtectedAddress[] } | undefined;
  return async () => {
    if (known && Date.now() < known.at + FRESH_MS) return known.protectedAddresses;
    const servers = await lookup((await apiServer()).hostname.replace(/^\[|]$/g, ''), { all: true });
    const { items: nodes } = await kube.list(NODES, {}, '0');
    const protectedAddresses = [
      ...servers.map(({ address }) => ({ owner: 'the API server', address })),
      ...nodes.flatMap(({ metadata, status }) =>
        (status?.addresses ?? []).map(({ address }) => ({ owner: `node ${metadata.name}`, address })),
      ),
    ];
    known = { at: Date.now(), protectedAddresses };
    return protectedAddresses;
  };
}

/** A node that lost its way to the API server could never hear of the correction. */
export function requireNoProtectedAddress(
  subnet: string,
  protectedAddresses: readonly ProtectedAddress[],
): void {
  for (const { owner, address } of protectedAddresses) {
    const ip = parseIp(address);
    if (!ip || !contains(cidrOf(subnet), ip)) continue;
    throw new Fault(
      'RangeOverlaps',
      `the range ${subnet} holds ${address}, the address of ${owner}; choose another range`,
    );
  }
}
