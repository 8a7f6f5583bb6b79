import type { EventRecorder } from '../../../kube/events.ts';
import type { LeaderContext } from '../../system-network/cluster/context.ts';

export interface MigrationContext extends LeaderContext {
  readonly events: EventRecorder;
  readonly hasKubeVirtRights: boolean;
}
