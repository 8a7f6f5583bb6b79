import * as z from 'zod';
import { STATUS_ANNOTATION } from './names.ts';

const Reported = z.object({
  name: z.string(),
  interface: z.string().optional(),
  ips: z.array(z.string()).optional(),
  mac: z.string().optional(),
  mtu: z.int().optional(),
  default: z.boolean().optional(),
  gateway: z.array(z.string()).optional(),
  'device-info': z.object({ pci: z.object({ 'pci-address': z.string() }).optional() }).optional(),
});
export type Reported = Readonly<z.infer<typeof Reported>>;

/** A Pod's `network-status`, by Patchbay or Multus. Tenants can edit it, so one that is malformed counts as empty. */
export function reportedIn(annotations: Readonly<Record<string, string>> | undefined): Reported[] {
  try {
    return z.array(Reported).parse(JSON.parse(annotations?.[STATUS_ANNOTATION] ?? '[]'));
  } catch {
    return [];
  }
}
