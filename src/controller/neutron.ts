import { PortController } from '../features/neutron/cluster/port-controller.ts';
import type { ControllerContext } from './duty.ts';

export function neutronDuty(context: ControllerContext): void {
  new PortController(context).start();
}
