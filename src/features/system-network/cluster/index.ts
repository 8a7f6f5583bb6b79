import type { ClusterContext } from '../../context.ts';
import { leaderContextOf } from './context.ts';
import { startStatusController } from './status.ts';

export function start(context: ClusterContext): void {
  void leaderContextOf(context).then(startStatusController);
}
