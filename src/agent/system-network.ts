import { join } from 'node:path';
import { macvlanDriver } from '../features/links/macvlan.ts';
import { ADDRESS_CLAIMS, type AddressClaim, claimName, nodeSelector } from '../ipam/cluster/address-claim.ts';
import { Allocator } from '../ipam/cluster/allocator.ts';
import { ClaimStore } from '../ipam/cluster/claim-store.ts';
import { offsetOfName } from '../ipam/cluster/slots.ts';
import { holds } from '../ipam/cluster/ownership.ts';
import { gives } from '../ipam/cluster/pool.ts';
import { systemNetworkScope } from '../ipam/cluster/scopes.ts';
import { parseClusterBlock } from '../ipam/cluster/config.ts';
import { loadCredentials } from '../kube/credentials.ts';
import { Informer } from '../kube/informer.ts';
import { Fault } from '../model/fault.ts';
import { formatCidr, parseIp, withoutPrefix } from '../model/ip.ts';
import type { Sandboxes } from '../model/record.ts';
import { overlayDriver } from '../features/overlay/node/driver.ts';
import type { OverlayPorts } from '../features/overlay/node/ports.ts';
import { systemNetworkDriver } from '../features/system-network/node/driver.ts';
import { NodeReconciler } from '../features/system-network/node/reconciler.ts';
import { protectedAddressLookup } from '../features/system-network/node/overlap.ts';
import { namesOf } from '../features/system-network/node/naming.ts';
import type { NodeAddresses } from '../features/system-network/node/deps.ts';
import { answerPathChecks } from '../features/system-network/node/path-checks.ts';
import { SystemNetworkSettings } from '../features/system-network/settings.ts';
import { DRIVER_NAME, SYSTEM_NETWORKS } from '../features/system-network/system-network.ts';
import type { AgentContext, Capability } from './capability.ts';

const HOLDER_PREFIX = 'SystemNetwork/';

function nodeAddresses({ kube, log, signal, options: { nodeName: node } }: AgentContext): NodeAddresses {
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
      const [pool] = parseClusterBlock(ipam, systemNetworkScope(network)).pools;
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
    onClaimLost: (listener) => void (claimLost = listener),
  };
}

export function systemNetworkCapability(
  context: AgentContext,
  overlay: () => Promise<OverlayPorts>,
): Capability {
  const { kube, host, log, signal, publisher, settings } = context;
  const { nodeName, stateDir, kubeconfig } = context.options;
  let sandboxes: Sandboxes | undefined;
  const reconciler = new NodeReconciler({
    ...context,
    nodeName,
    overlay,
    folder: join(stateDir, 'system-networks'),
    networks: new Informer(kube, SYSTEM_NETWORKS, { log, signal, optional: true }),
    addresses: nodeAddresses(context),
    protectedAddresses: protectedAddressLookup(kube, async () => (await loadCredentials(kubeconfig)).server),
    publish: (reports) => publisher.publish('systemNetworks', reports),
    onUplinkChanged() {
      for (const { key, attachments } of sandboxes?.records() ?? []) {
        if (attachments.some(({ driver }) => driver?.name === DRIVER_NAME)) sandboxes?.checkLinks(key);
      }
    },
  });
  answerPathChecks({ ...context, nodeName, publish: (checks) => publisher.publish('pathChecks', checks) });
  const driver = systemNetworkDriver({
    reconciler,
    grants: () => settings.read(SystemNetworkSettings).systemNetworks?.grants ?? [],
    macvlan: macvlanDriver(host),
    overlay: overlayDriver(host, overlay),
  });
  return { drivers: [driver], start: (all) => void (sandboxes = all) };
}
