import * as z from 'zod';
import { PATCHBAY_CONFIGS } from '../../kinds/patchbay-config.ts';
import { Metadata, type Resource } from '../../kube/resource.ts';
import { ignoreStatus } from '../../kube/transport.ts';
import { type Diagnosis, type DoctorContext, warning } from '../doctor.ts';
import { NONE_UNOWNED, UNOWNED } from './unowned-ports.ts';

const Event = z.object({
  metadata: Metadata,
  reason: z.string().default(''),
  message: z.string().default(''),
});
const EVENTS: Resource<z.infer<typeof Event>> = {
  apiVersion: 'v1',
  kind: 'Event',
  plural: 'events',
  schema: Event,
};

export async function diagnose({ list }: DoctorContext): Promise<Diagnosis> {
  const query = { namespace: 'default', fieldSelector: `involvedObject.kind=${PATCHBAY_CONFIGS.kind}` };
  const events = (await list(EVENTS, query).catch(ignoreStatus(403))) ?? [];
  // They are listed by name, which has the time in it.
  const latest = events.findLast(({ reason }) => reason === UNOWNED || reason === NONE_UNOWNED);
  return { networks: [latest?.reason === UNOWNED && warning(`Neutron: ${latest.message}`)] };
}
