import { parseClusterBlock } from '../../../ipam/cluster/config.ts';
import { sizeOf } from '../../../ipam/intervals.ts';
import { Informer } from '../../../kube/informer.ts';
import type { ClusterContext } from '../../context.ts';
import { REPORTERS } from '../report.ts';
import { SYSTEM_NETWORKS } from '../system-network.ts';
import type { LeaderContext } from './context.ts';
import { followMigrationSwitch } from './migration.ts';
import { startStatusController } from './status.ts';

export function start(context: ClusterContext): void {
  const { kube, log, signal, nodes, settings } = context;
  const leader: LeaderContext = {
    kube,
    log,
    signal,
    nodes,
    networks: new Informer(kube, SYSTEM_NETWORKS, { log, signal }),
    reporters: new Informer(kube, REPORTERS, { log, signal }),
    hasKubeVirtRights: context.integrations.kubevirt,
    capacityOf: (ipam) => sizeOf(parseClusterBlock(ipam).pools.flatMap(({ dynamic }) => dynamic)),
  };
  void Promise.all([leader.networks.whenLoaded(), leader.reporters.whenLoaded()]).then(() => {
    startStatusController(leader);
    followMigrationSwitch(leader, settings);
  });
}
