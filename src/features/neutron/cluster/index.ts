import { PortController } from './port-controller.ts';
import type { ClusterContext } from '../../context.ts';

export function start(context: ClusterContext): void {
  new PortController(context).start();
}
