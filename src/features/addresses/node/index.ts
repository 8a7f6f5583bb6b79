import { PoolAudit } from '../../../ipam/antrea/audit.ts';
import { AntreaSource } from '../../../ipam/antrea/source.ts';
import { PoolStore } from '../../../ipam/antrea/store.ts';
import { Allocator } from '../../../ipam/cluster/allocator.ts';
import { ClaimStore } from '../../../ipam/cluster/claim-store.ts';
import { EarlierClaims } from '../../../ipam/cluster/earlier-claims.ts';
import { NodeClaims } from '../../../ipam/cluster/node-claims.ts';
import { offsetOfName, offsetOfSlot, slotOf } from '../../../ipam/cluster/slots.ts';
import { ClusterSource } from '../../../ipam/cluster/source.ts';
import { bootClock } from '../../../ipam/dhcp/client.ts';
import { DhcpSource } from '../../../ipam/dhcp/source.ts';
import { hostRoot, pathUnder } from '../../../runtime/host-path.ts';
import { HostLocalSource } from '../../../ipam/host-local/source.ts';
import { addressSettings } from '../../../ipam/settings.ts';
import { WhereaboutsRecords } from '../../../ipam/whereabouts/records.ts';
import { ContainerRuntime, USUAL_RUNTIME_SOCKETS } from '../../../kubelet/cri.ts';
import { withFileLock } from '../../../linux/file-lock.ts';
import type { Sandboxes } from '../../../model/record.ts';
import type { NodeContext } from '../../context.ts';
import type { NodeHalf } from '../../feature.ts';
import { earlierHostLocal, OccupiedAddresses } from './occupied.ts';

export interface AddressesNode extends NodeHalf {
  readonly hostLocal: HostLocalSource;
  readonly cluster: ClusterSource;
  readonly antrea: AntreaSource;
  readonly dhcp: DhcpSource;
}

export function open(context: NodeContext): AddressesNode {
  const { kube, host, podNetns, nodes, settings, log, signal, drivers } = context;
  const { nodeName: node, runtimeSocket } = context.options;
  // host-local must share its files with the executed plugin of that name.
  const root = hostRoot();
  const locate = (path: string): string => pathUnder(root, path);
  const offset = (): number => {
    const slot = slotOf(nodes.get({ name: node }));
    return slot === undefined ? offsetOfName(node) : offsetOfSlot(slot);
  };
  const store = new ClaimStore(kube);
  let claims: NodeClaims | undefined;
  const inUse = (name: string): boolean => claims?.inUse(name) ?? false;
  const whereabouts = new WhereaboutsRecords(kube, () => addressSettings(settings).whereaboutsNamespace);
  const allocator = new Allocator(store, { name: node, offset, inUse });
  let journal: Sandboxes | undefined;
  const guard = new OccupiedAddresses({
    host,
    signal,
    podNetns,
    node: () => nodes.get({ name: node }),
    recordsOf: (id) => journal?.recordsOf(id) ?? [],
  });

  const cluster = new ClusterSource({
    node,
    kube,
    store,
    whereabouts,
    allocator,
    drivers,
    earlier: new EarlierClaims(store),
    occupied: guard.find,
    servesWhereabouts: () => addressSettings(settings).whereabouts !== 'Plugin',
    onUse: () => claims?.watch(),
  });
  const pools = new PoolStore(kube);
  let audit: PoolAudit | undefined;
  const dhcp = new DhcpSource({ host, podNetns, signal, clock: bootClock });
  return {
    dhcp,
    antrea: new AntreaSource({
      node,
      store: pools,
      occupied: guard.find,
      inUse: (claim) => audit?.inUse(claim) ?? false,
      onUse: (pool) => audit?.include(pool),
    }),
    hostLocal: new HostLocalSource({ locate, withLock: withFileLock }, drivers, {
      occupied: guard.find,
      earlier: (attachment) =>
        earlierHostLocal(attachment, journal?.recordsOutdatedBy(attachment.network) ?? []),
    }),
    guard,
    cluster,
    start(sandboxes) {
      journal = sandboxes;
      dhcp.start(sandboxes);
      const runtime = new ContainerRuntime(runtimeSocket ? [runtimeSocket] : USUAL_RUNTIME_SOCKETS);
      claims = new NodeClaims({ node, kube, store, whereabouts, allocator, sandboxes, runtime, log, signal });
      audit = new PoolAudit({ node, kube, store: pools, sandboxes, runtime, log, signal });
    },
  };
}
