import type { GrantAnswer } from './access.ts';
import type { Lease } from './lease.ts';
import type { Attachment, Network, PluginConfig } from './attachment.ts';
import type { CallContext } from './call-context.ts';
import type { Link } from './link.ts';
import type { Result } from './result.ts';
import type { JsonObject } from './schema.ts';

export interface LinkRequest {
  readonly attachment: Attachment;
  /** The chain member that the driver accepted, with the selection's `cni-args` merged into `args.cni`. */
  readonly plugin: PluginConfig;
}

export interface LinkJob extends LinkRequest, CallContext {
  readonly lease: Lease;
  /** The MAC to set, ahead of any in the config: the lease's, the selection's, or that of the link being repaired. */
  readonly mac?: string;
  /** What `prepare` returned. */
  readonly state?: JsonObject;
  /** The least MTU below the link's that a host link under it has had since the link was last found whole. */
  readonly lowestMtuBelow?: number;
  /** `create` awaits this once the link is in the sandbox, before it sets it up. Absent where no step needs that. */
  readonly beforeUp?: (index: number) => Promise<void>;
  /** For a driver that `overlapsClaims`, while the lease is still empty. `create` awaits it before `beforeUp`. */
  readonly claimed?: Promise<void>;
}

export interface Preparation {
  /**
   * Takes a node-wide device, such as a PCI address, for this attachment until its link is removed.
   * Returns undefined on success, or else a description of the holder.
   */
  readonly reserve: (device: string) => string | undefined;
  /** The state of the link that this one repairs or replaces. */
  readonly previous?: JsonObject;
}

export interface Remark {
  readonly reason: string;
  readonly message: string;
}

export type Health =
  /** The condition shows a `remark`, and the Pod stays ready. */
  | { readonly kind: 'healthy'; readonly remark?: Remark }
  /** The link is there and its host side is not as it was made. `update` with an unchanged job repairs it. */
  | { readonly kind: 'broken'; readonly why: string }
  /** The link is no more. The engine calls `remove`, then `create`. */
  | { readonly kind: 'gone'; readonly why: string };

/**
 * Makes, updates, checks and removes a link. The engine puts the addresses and routes on it.
 * The job is in the journal before any call with an effect, and the agent may be killed inside one.
 */
export interface Driver {
  /** Stored in the journal, to find the driver again. */
  readonly name: string;
  /**
   * True where the driver also serves configs whose IPAM plugin must be executed.
   * Otherwise such a config runs the real plugin as a whole.
   */
  readonly standalone?: boolean;
  /** True where a check is worth it only once a host link's MAC, MTU, carrier or the like has changed. */
  readonly needsOnlyParentState?: boolean;
  /** True where a reboot leaves nothing of its links, so that making one need not wait for the journal's disk. */
  readonly endsWithBoot?: boolean;
  /** True where `create` needs none of the lease's addresses, and awaits `claimed`. */
  readonly overlapsClaims?: boolean;

  /** True where `remove` may also free the addresses that are claimed under the interface's name. */
  readonly mayReleaseAddresses?: boolean;
  /** Set where no link of this driver can be changed in place, to the reason that the replug's Event gives. */
  readonly replugCause?: string;
  /** False leaves the config to the real plugin. `member` is its position in the chain. Never throws. */
  accepts(plugin: PluginConfig, member?: number): boolean;
  /** Throws a Fault for a request that is malformed or not allowed, and returns warnings. Reads no kernel state. */
  validate(request: LinkRequest): readonly string[];
  /** Asked for a new link, and at each reconcile of one that exists. A refusal then removes it. */
  grant?(request: LinkRequest): GrantAnswer;
  /** Completes a config of this driver's type that is left to the real plugin, with what the driver would find on the node. */
  configForPlugin?(plugin: PluginConfig): PluginConfig;
  /** Those of the devices that the network's config names which the node has, for its inventory. */
  presentDevices?(network: Network): string[];
  /** Chooses a device and records how it is, changing nothing. The result is journaled before `create`. */
  prepare?(request: LinkRequest, preparation: Preparation): Promise<JsonObject>;
  /** The addresses and routes to set and report, where the config adds to the lease, as on a gateway bridge. */
  addressing?(job: LinkJob): Lease;

  /**
   * Leaves the link up in the sandbox under the attachment's interface name, which is free.
   * `former` is the link that this one repairs. After a failure the engine calls `remove` with no link.
   * A driver that has put the addresses on the link itself returns the CNI result too.
   */
  create(job: LinkJob, former?: Link): Promise<Link & { readonly result?: Result }>;
  /** Whether `update` can turn one into the other on the same link. If not, the engine replugs. */
  canUpdate(before: LinkRequest, after: LinkRequest): boolean;
  /**
   * Sets what differs between the jobs and repairs the host side; what the Pod did to its link stays.
   * It is undone by a call with the jobs swapped, which must cope with a half-applied change.
   */
  update(before: LinkJob, after: LinkJob, link: Link): Promise<Link>;
  check(job: LinkJob, link: Link): Promise<Health>;
  /** CNI's CHECK, for a driver that returns its own result. Throws where something is not as it was made. */
  verify?(job: LinkJob): Promise<void>;
  /**
   * Succeeds only once the link is known to be gone and any device is as it was found. Repeatable.
   * With no link, `create` may have stopped anywhere. `netns` is undefined when the namespace is gone.
   */
  remove(job: LinkJob, link: Link | undefined, netns: string | undefined): Promise<void>;
}
