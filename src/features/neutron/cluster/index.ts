import type { ClusterContext } from '../../context.ts';
import { PortController } from './port-controller.ts';

export function start(context: ClusterContext): void {
  new PortController(context).start();
}
