import { sizeOf } from '../ipam/intervals.ts';
import { parseClusterBlock } from '../ipam/cluster/config.ts';
import { Informer } from '../kube/informer.ts';
import { followMigrationSwitch } from '../features/system-network/cluster/migration.ts';
import { startStatusController } from '../features/system-network/cluster/status.ts';
import type { LeaderContext } from '../features/system-network/cluster/context.ts';
import { REPORTERS } from '../features/system-network/report.ts';
import { SYSTEM_NETWORKS } from '../features/system-network/system-network.ts';
import type { ControllerContext } from './duty.ts';

export function systemNetworkDuty(context: ControllerContext): void {
  const { kube, log, signal, settings } = context;
  const leader: LeaderContext = {
    ...context,
    networks: new Informer(kube, SYSTEM_NETWORKS, { log, signal }),
    reporters: new Informer(kube, REPORTERS, { log, signal }),
    capacityOf: (ipam) => sizeOf(parseClusterBlock(ipam).pools.flatMap(({ dynamic }) => dynamic)),
  };
  void Promise.all([leader.networks.whenLoaded(), leader.reporters.whenLoaded()]).then(() => {
    startStatusController(leader);
    followMigrationSwitch(leader, settings);
  });
}
