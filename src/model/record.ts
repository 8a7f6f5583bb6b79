// What is there: the journal's record of one sandbox, in format 1.
import * as z from 'zod';
import { Lease } from './address-source.ts';
import { AttachmentSpec, Sandbox } from './attachment.ts';
import { Link } from './driver.ts';
import { DefaultRoute } from './pod-netns.ts';
import { Result } from './result.ts';
import { JsonObject } from './schema.ts';

/**
 * - `claiming`: part of a change that has not committed, with no link yet. It is undone after a crash.
 * - `adding`: likewise, and its link may exist.
 * - `changing`: likewise, on the link of the `attached` record with the same interface.
 * - `attached`: whole and in use.
 * - `unplugging`: its link is to be removed, and made again. It keeps its addresses.
 * - `unplugged`: its link is gone, and is to be made again. It keeps its addresses.
 * - `removing`: its link is to be removed for good.
 * - `releasing`: its link is gone, and its addresses are to be released.
 */
export const Phase = z.enum([
  'claiming',
  'adding',
  'changing',
  'attached',
  'unplugging',
  'unplugged',
  'removing',
  'releasing',
]);
export type Phase = z.infer<typeof Phase>;

export const AttachmentRecord = z.object({
  phase: Phase,
  spec: AttachmentSpec,
  primary: z.boolean().optional(),
  /** The chain member that a native driver serves. Every other member is executed. */
  driver: z.object({ name: z.string(), member: z.int() }).optional(),
  /** The chain member whose `ipam` block an address source serves. */
  source: z.object({ name: z.string(), member: z.int() }).optional(),
  /** What the driver's `prepare` returned, and the devices that it reserved. */
  state: JsonObject.optional(),
  devices: z.array(z.string()).optional(),
  lease: Lease.optional(),
  /** Set when another owner took one of the lease's addresses, so that a new one is wanted. */
  shortOfAddresses: z.boolean().optional(),
  link: Link.optional(),
  /** The link and the state that it had, while it is to be made again. They are hints, and are never removed again. */
  former: Link.optional(),
  formerState: JsonObject.optional(),
  result: Result.optional(),
  /** The member whose ADD failed. Later ones never ran, and its own DEL may fail for the same cause. */
  failedAt: z.int().optional(),
  /** How often DEL has failed for a member whose ADD is not known to have succeeded. */
  undoFailures: z.int().optional(),
});
type Fields = z.infer<typeof AttachmentRecord>;
/** The engine indexes sandboxes by these, so they are set through `Site.update`. */
export type IndexedFields = Readonly<Pick<Fields, 'link' | 'lease'>>;
export type AttachmentRecord = Omit<Fields, keyof IndexedFields> & IndexedFields;

export const SandboxRecord = z.object({
  version: z.literal(1),
  /** The sandbox's ID or, for a delegate, that and the interface. */
  key: z.string(),
  /**
   * - `added`: the runtime's ADD came to Patchbay.
   * - `found`: the Pod started past Patchbay, which therefore has no record of its primary network.
   * - `delegate`: one attachment that another runtime asked for. No annotation governs it.
   */
  origin: z.enum(['added', 'found', 'delegate']),
  sandbox: Sandbox,
  /** With the namespace's identity, this tells whether link indexes still mean what they did. */
  bootId: z.string(),
  netnsIdentity: z.number().optional(),
  /** Tells the namespace from a later one with the same inode, where the kernel has cookies. */
  netnsCookie: z.number().optional(),
  /** Set once all of it is to go. */
  deleted: z.boolean().optional(),
  /** In the order that they were attached. */
  attachments: z.array(AttachmentRecord),
  /** What paused repair when that was last known, for a start while the API server is away. */
  pausedBy: z.string().optional(),
  /** The routes that `default-route` added, those that it set aside, and those that it has fully put in effect. */
  steering: z
    .object({
      added: z.array(DefaultRoute),
      displaced: z.array(DefaultRoute),
      active: z.array(DefaultRoute).optional(),
    })
    .optional(),
});
export type SandboxRecord = Omit<z.infer<typeof SandboxRecord>, 'attachments'> & {
  attachments: AttachmentRecord[];
};

/** The node's attachments, as a capability sees them. The records are live: read them, never keep or change them. */
export interface Sandboxes {
  records(): Iterable<Readonly<SandboxRecord>>;
  /** As a delegate, Patchbay keeps a record for each of a sandbox's attachments. */
  recordsOf(sandboxId: string): Readonly<SandboxRecord>[];
  recordsOfPod(uid: string): Readonly<SandboxRecord>[];
  /** Those with an address whose `LeasedAddress.claim` is this, in any phase. */
  recordsClaiming(claim: string): Readonly<SandboxRecord>[];
  /** Has the sandbox's links checked, and repaired where they need it. */
  checkLinks(key: string): void;
  /** Has `restore` called for each of the sandbox's leases. An address that another owner holds is dropped. */
  checkAddresses(key: string): void;
  /** Has the Pod's status written again, as after a change of a capability's remarks. */
  report(key: string): void;
  /** Called after each pass over a sandbox, also the one that ends its record. */
  onReconciled(listener: (outcome: { readonly record: Readonly<SandboxRecord> }) => void): void;
}
