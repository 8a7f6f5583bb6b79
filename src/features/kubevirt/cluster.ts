import type { ClusterContext } from '../context.ts';
import { leaderContextOf } from '../system-network/cluster/context.ts';
import { followMigrationSwitch } from './migration/controllers.ts';

export function start(context: ClusterContext): void {
  const hasKubeVirtRights = context.integrations.kubevirt;
  void leaderContextOf(context).then((leader) =>
    followMigrationSwitch({ ...leader, events: context.events, hasKubeVirtRights }, context.settings),
  );
}
