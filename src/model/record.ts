// What is there: the journal's record of one sandbox, in format 2.
import * as z from 'zod';
import { Authority } from './access.ts';
import { AttachmentSpec, type Network, Sandbox } from './attachment.ts';
import { Lease } from './lease.ts';
import { Former, Link } from './link.ts';
import { NetnsIdentity } from './pod-netns.ts';
import { Conflict } from './probe.ts';
import { Result } from './result.ts';
import { Routing } from './routing.ts';
import { JsonObject } from './schema.ts';

/** A driver, address source or step, with the position of the chain member that it serves. */
const Provider = z.object({ name: z.string(), member: z.int() });
const StepRef = Provider.partial({ member: true });
export type StepRef = Readonly<z.infer<typeof StepRef>>;

const IN_EVERY_PHASE = {
  /** Unique within the sandbox. During a change, two records can have the same interface. */
  id: z.int(),
  spec: AttachmentSpec,
  driver: Provider,
  source: Provider.optional(),
  steps: z.array(StepRef),
  lease: Lease.optional(),
  /** What the link had before its source changed the lease, until the link and its steps have followed. */
  superseded: Lease.optional(),
  /** Set when the link lacks an address that it should have, so that the attachment is to be changed. */
  shortOfAddresses: z.boolean().optional(),
  /** Addresses that are on the link, and whose probe has not ended. */
  tentative: z.array(z.string()).optional(),
  conflicts: z.array(Conflict).optional(),
  /** The grants that it has been seen to hold, by name. Only these can be withdrawn. */
  grants: z.record(z.string(), Authority).optional(),
  /** The node's devices that are reserved for it. */
  devices: z.array(z.string()).optional(),
};

const ON_A_LINK = {
  link: Link.optional(),
  /** What the driver's `prepare` returned. */
  state: JsonObject.optional(),
  /** By `stageOf` the step. */
  stepStates: z.record(z.string(), JsonObject).optional(),
  result: Result.optional(),
};

const IN_TRANSITION = {
  former: Former.optional(),
  /** Set where making the link failed: the stages that had begun, of which the last failed. Only they are undone. */
  startedStages: z.array(z.string()).optional(),
  /** How often undoing the failed stage has failed too. */
  undoFailures: z.int().optional(),
};

const Phased = z.discriminatedUnion('phase', [
  z.object({ ...IN_EVERY_PHASE, phase: z.enum(['claiming', 'releasing']) }),
  z.object({ ...IN_EVERY_PHASE, ...ON_A_LINK, phase: z.enum(['attached', 'changing']), link: Link }),
  z.object({ ...IN_EVERY_PHASE, phase: z.literal('unplugged'), former: Former.optional() }),
  z.object({
    ...IN_EVERY_PHASE,
    ...ON_A_LINK,
    ...IN_TRANSITION,
    phase: z.enum(['adding', 'replugging', 'unplugging', 'removing']),
  }),
]);

/** The fields of all phases together. */
export type AttachmentFields = Readonly<
  z.infer<z.ZodObject<typeof IN_EVERY_PHASE & typeof ON_A_LINK & typeof IN_TRANSITION>>
>;

/** A field that a phase lacks reads as undefined. */
type Closed<Member> = Member extends unknown
  ? Readonly<Member> & { readonly [Key in Exclude<keyof AttachmentFields, keyof Member>]?: undefined }
  : never;

/** One attachment. `phases.ts` says what each phase means, and which may follow which. */
export type AttachmentRecord = Closed<z.infer<typeof Phased>>;
export type Phase = AttachmentRecord['phase'];

export const SandboxRecord = z.object({
  version: z.literal(2),
  /** The sandbox's ID or, for a delegate, that and the interface. */
  key: z.string(),
  /**
   * - `added`: the runtime's ADD came to Patchbay.
   * - `found`: the Pod started without Patchbay, which therefore did not make its primary network.
   * - `delegate`: one attachment that another runtime asked for. No annotation governs it.
   */
  origin: z.enum(['added', 'found', 'delegate']),
  sandbox: Sandbox,
  /** These two tell whether the links' indexes still mean what they did. */
  bootId: z.string(),
  netnsIdentity: NetnsIdentity.optional(),
  /** Set once all of it is to go. */
  deleted: z.boolean().optional(),
  /** In the order that they were attached. */
  attachments: z.array(Phased),
  /** As it was when all links were last seen whole. */
  routing: Routing.optional(),
  /** What paused repair when that was last known, for a start while the API server is unreachable. */
  pausedBy: z.string().optional(),
  /** Set, to its name, for a runtime such as Kata, whose sandboxes cannot be changed or repaired. */
  sandboxedRuntime: z.string().optional(),
});
export type SandboxRecord = Readonly<Omit<z.infer<typeof SandboxRecord>, 'attachments'>> & {
  readonly attachments: readonly AttachmentRecord[];
};

/** A step's name among the stages of an attachment's link, beside `link` and `addresses`. */
export function stageOf({ name, member }: StepRef): string {
  return member === undefined ? name : `${name}/${member}`;
}

/** The node's sandboxes, as a feature sees them. A record never changes: read it again for a later state. */
export interface Sandboxes {
  records(): Iterable<SandboxRecord>;
  /** As a delegate, Patchbay keeps a record for each of a sandbox's attachments. */
  recordsOf(sandboxId: string): SandboxRecord[];
  recordsOfPod(uid: string): SandboxRecord[];
  /** Those with an address whose `LeasedAddress.claim` is this, in any phase. */
  recordsClaiming(claim: string): SandboxRecord[];
  /** Those with an attachment that was made from another revision of this network. */
  recordsOutdatedBy(network: Network): SandboxRecord[];
  /** Has the sandbox reconciled, which also writes its Pod's status again. */
  wake(key: string): void;
  /** Has the sandbox's links checked, and repaired where they need it. */
  checkLinks(key: string): void;
  /** Has `restore` called for each of the sandbox's leases. An address that another owner holds is dropped. */
  checkAddresses(key: string): void;
  /** Called after each reconcile of a sandbox, also the one that ends its record. */
  onReconciled(listener: (outcome: { readonly record: SandboxRecord }) => void): void;
}
