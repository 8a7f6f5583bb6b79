import { Reclaimer } from '../ipam/reclaimer.ts';
import { assignSlots } from '../ipam/slots.ts';
import type { ControllerContext } from './duty.ts';

export function addressesDuty(context: ControllerContext): void {
  new Reclaimer(context);
  assignSlots(context);
}
