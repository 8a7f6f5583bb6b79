// The node's own addresses on system networks, from the allocator that Pods use too.
import {
  ADDRESS_CLAIMS,
  type AddressClaim,
  claimName,
  nodeSelector,
} from '../../../ipam/cluster/address-claim.ts';
import { Allocator } from '../../../ipam/cluster/allocator.ts';
import { ClaimStore } from '../../../ipam/cluster/claim-store.ts';
import { parseClusterBlock } from '../../../ipam/cluster/config.ts';
import { holds } from '../../../ipam/cluster/ownership.ts';
import { gives } from '../../../ipam/cluster/pool.ts';
import { privateScope } from '../../../ipam/cluster/scopes.ts';
import { offsetOfName } from '../../../ipam/cluster/slots.ts';
import { Informer } from '../../../kube/informer.ts';
import { Fault } from '../../../model/fault.ts';
import { formatCidr, parseIp, withoutPrefix } from '../../../model/ip.ts';
import type { NodeContext } from '../../context.ts';
import { DRIVER_NAME, type Ipam } from '../system-network.ts';
import { namesOf } from './naming.ts';

/** The node's own claims in the cluster allocator. Addresses have their prefix length. */
export interface NodeAddresses {
  /** Prefers `former` if it is in the range and available, then an address that the node holds, then a free one. */
  claim(network: string, ipam: Ipam, former: string | undefined): Promise<string>;
  /** Frees all that the node holds for the network, except `keep`. */
  release(network: string, keep?: string): Promise<void>;
  /** The networks that the node holds an address for. */
  networks(): Promise<string[]>;
  /** Calls the listener when one of the node's claims may have been removed. */
  onClaimLost(listener: () => void): void;
}

const HOLDER_PREFIX = 'SystemNetwork/';

export function nodeAddresses({
  kube,
  log,
  signal,
  options: { nodeName: node },
}: NodeContext): NodeAddresses {
  const store = new ClaimStore(kube);
  const allocator = new Allocator(store, { name: node, offset: () => offsetOfName(node) });
  const labelSelector = nodeSelector(node);
  const holderOf = (network: string) => ({
    node,
    id: HOLDER_PREFIX + network,
    interface: namesOf(network).interface,
  });
  const networksOf = (claim: AddressClaim | undefined): string[] =>
    (claim?.spec.holders ?? []).flatMap((holder) =>
      holder.node === node && holder.id.startsWith(HOLDER_PREFIX)
        ? holder.id.slice(HOLDER_PREFIX.length)
        : [],
    );
  const heldFor = async (network: string): Promise<AddressClaim[]> =>
    (await store.list(labelSelector)).filter(({ spec }) => holds(spec, holderOf(network)));
  let claimLost = (): void => {};
  let claims: Informer<AddressClaim> | undefined;
  const watch = (): Informer<AddressClaim> => {
    const informer = new Informer(kube, ADDRESS_CLAIMS, { log, signal, labelSelector });
    informer.onChange((before, after) => networksOf(after).length < networksOf(before).length && claimLost());
    return informer;
  };
  return {
    async claim(network, ipam, former) {
      const [pool] = parseClusterBlock(ipam, { defaultScope: privateScope(DRIVER_NAME, network) }).pools;
      if (!pool) throw new Fault('InvalidSpec', 'spec.ipam.range is empty');
      claims ??= watch();
      const claimant = { holder: holderOf(network), network: HOLDER_PREFIX + network };
      const held = await heldFor(network);
      const known = [withoutPrefix(former ?? ''), ...held.map(({ spec }) => spec.address)];
      for (const ip of known
        .flatMap((text) => parseIp(text) ?? [])
        .filter((one) => gives(pool, 'dynamic', one))) {
        const seen = held.find(({ metadata }) => metadata.name === claimName(pool.scope, ip));
        const { kind } = await allocator.hold(pool.scope, ip, claimant, 'restore', seen);
        if (kind === 'held') return formatCidr({ ...pool.subnet, ...ip });
      }
      return formatCidr({ ...pool.subnet, ...(await allocator.allocate(pool, claimant)) });
    },
    async release(network, keep = '') {
      for (const { metadata, spec } of await heldFor(network)) {
        if (spec.address !== withoutPrefix(keep)) await allocator.release(metadata.name, holderOf(network));
      }
    },
    networks: async () => (await store.list(labelSelector)).flatMap(networksOf),
    onClaimLost(listener) {
      claimLost = listener;
    },
  };
}
