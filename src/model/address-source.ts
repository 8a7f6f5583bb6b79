import type { GrantAnswer } from './access.ts';
import type { Attachment } from './attachment.ts';
import type { CallContext } from './call-context.ts';
import type { Lease, LeasedAddress } from './lease.ts';
import type { Link } from './link.ts';
import type { JsonObject } from './schema.ts';

export interface AddressJob extends CallContext {
  readonly attachment: Attachment;
  /** The plugin's `ipam` block. */
  readonly ipam: JsonObject;
  /** Addresses, with no prefix length, that `claim` gives only on request: other machines answer for them. */
  readonly avoid?: readonly string[];
  /** Absent before it is made, and while a plugin that is making it asks for its addresses. */
  readonly link?: Link;
  /** What the attachment has or, in a repair, had. */
  readonly lease?: Lease;
  /** True where `claim` may return a lease with a `lapse`, as the link can do without addresses for a while. */
  readonly mayLapse?: boolean;
  /** Aborted once other work waits for the sandbox. A `claim` that waits for a server then gives up. */
  readonly interruption?: AbortSignal;
}

/**
 * Claims and releases addresses. The job is in the journal before any call, and each call may be
 * repeated after a crash. Calls for different attachments run concurrently, also within one sandbox.
 */
export interface AddressSource {
  /** Stored in the journal, to find the source again. */
  readonly name: string;
  /** Whether executed plugins get their addresses from here too, instead of from a binary of that type. */
  readonly servesPlugins?: boolean;
  /** True where it goes on serving an interface that passes to a plugin, since its own plugin would refuse a second lease. */
  readonly followsToPlugins?: boolean;
  /** Whether it gives the addresses that a Pod asks of a network with no `ipam` block. Its job has an empty one. */
  readonly servesBareRequests?: boolean;
  /** True where a claim need not wait for the journal's disk: it is freed with no record, or is not synced itself. */
  readonly needsNoSync?: boolean;
  /** True where a claim waits for a server, and dictates no MAC, MTU or VLAN. The link can then be made meanwhile. */
  readonly leavesLinkAlone?: boolean;

  /**
   * True where addresses can be had only through the link, as with DHCP. They are then claimed once the link is up
   * and released with it, also for a repair. Otherwise they are claimed before the link is up, and outlast it.
   */
  readonly needsLink?: boolean;
  /** Set where a link's addresses cannot be changed in place, to the reason that the replug's Event gives. */
  readonly replugCause?: string;
  /** False leaves the block to the real plugin. Never throws. */
  accepts(ipam: JsonObject): boolean;
  /** Throws a Fault for a job that cannot work, and returns warnings. Has no effect. */
  validate(job: AddressJob): readonly string[];
  /** As on a driver. */
  grant?(job: AddressJob): GrantAnswer;

  /**
   * `held` lists addresses that this sandbox already holds, under this interface or another one, and that
   * the attachment may take over. Where one fits the request, it is kept rather than a new one claimed.
   * After a failure the engine calls `release`, so nothing needs undoing here.
   */
  claim(job: AddressJob, held: readonly LeasedAddress[]): Promise<Lease>;
  /** For a source that `needsLink`: throws if `claim` would fail, before the working link of `replaced` is given up. */
  preflight?(job: AddressJob, replaced: AddressJob): Promise<void>;
  /**
   * For a source that renews through the link: the lease as it stands by now. It calls `checkAddresses` when that has
   * changed, and the engine then journals it and has the link follow. Its `release` comes before the link's removal,
   * and not at all where the interface is to come back on the same network.
   */
  current?(job: AddressJob, lease: Lease): Lease;
  /** Whether the source chose this address, so that any other would do. If not, a conflict is the user's to solve. */
  canReplace?(job: AddressJob, address: LeasedAddress): boolean;
  /** Whether another Pod rightly has the address too by now, as a migration's target does. Never throws. */
  isShared?(job: AddressJob, address: LeasedAddress): Promise<boolean>;
  /** CNI's CHECK. Throws where the lease is not as it was given. */
  verify?(job: AddressJob): Promise<void>;
  /** The lease behind a result that the real plugin gave. It claims nothing: `restore` follows. */
  inherit?(job: AddressJob, given: Pick<Lease, 'ips' | 'routes' | 'dns'>): Lease | undefined;
  /**
   * Makes this attachment the owner of the lease's claims again, making those that are gone.
   * Returns the addresses that another sandbox holds by now.
   */
  restore(job: AddressJob, lease: Lease): Promise<readonly LeasedAddress[]>;
  /**
   * Frees the lease's claims, except those named in `keep` and those that another sandbox holds by now.
   * With no lease the claim's outcome is unknown: it frees what it finds under this sandbox and interface.
   */
  release(job: AddressJob, lease: Lease | undefined, keep: ReadonlySet<string>): Promise<void>;
}
