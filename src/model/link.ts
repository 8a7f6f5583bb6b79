import * as z from 'zod';
import { JsonObject } from './schema.ts';

/** What a driver made. Stored in the journal. */
export const Link = z.object({
  /** Its index in the sandbox, which survives a rename. Absent where nothing is in the sandbox, as with vfio-pci. */
  index: z.int().optional(),
  mac: z.string().optional(),
  mtu: z.int().optional(),
  /** The host's interfaces, in the order that the CNI result lists them before the sandbox's. */
  hostInterfaces: z.array(z.object({ name: z.string(), mac: z.string().optional() })),
  /** Host links, by name. An event on one of them makes the engine check this link. */
  dependsOn: z.array(z.string()),
  /** What the kernel showed on a link whose driver put the addresses there itself, in case its result has none. */
  addresses: z.array(z.string()).optional(),
  /** In the format of the device-info specification. */
  deviceInfo: JsonObject.optional(),
  /** The Pod keeps its hold on the device whatever the node does, as with vfio-pci. It is not given back before the Pod ends. */
  heldByPod: z.boolean().optional(),
  /** Facts of the driver's own that later calls need. */
  details: JsonObject.optional(),
});
export type Link = Readonly<z.infer<typeof Link>>;

/** What an attachment had before its link went, so that the next link can be the same. Stored in the journal. */
export const Former = z.object({
  link: Link.optional(),
  /** What the driver's `prepare` returned. */
  state: JsonObject.optional(),
  addresses: z.array(z.string()),
});
export type Former = Readonly<z.infer<typeof Former>>;
