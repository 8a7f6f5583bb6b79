import * as z from 'zod';
import { VfSettings } from '../../linux/vf.ts';
import type { LinkJob } from '../../model/driver.ts';

/** A VF as it was found: the driver's state in the journal. */
export const VfState = z.object({
  address: z.string(),
  index: z.int(),
  pfAddress: z.string(),
  pfName: z.string(),
  /** Differs after a reboot, and once the PF's VFs were made anew. Such a VF has none of this attachment's settings to undo. */
  incarnation: z.string(),
  driver: z.string(),
  settings: VfSettings,
  /** Absent under a userspace driver. */
  netdev: z.object({ name: z.string(), mac: z.string(), mtu: z.int(), up: z.boolean() }).optional(),
});
export type VfState = Readonly<z.infer<typeof VfState>>;

export function stateOf(job: Pick<LinkJob, 'state'>): VfState {
  return VfState.parse(job.state);
}

/** As in `VF 0000:03:10.0 (3 of ens1f0)`. */
export function describeVf(vf: {
  address: string;
  index: number;
  pfAddress: string;
  pfName?: string;
}): string {
  return `VF ${vf.address} (${vf.index} of ${vf.pfName ?? vf.pfAddress})`;
}
