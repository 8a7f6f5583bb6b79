import type { Health, LinkJob, LinkRequest, Preparation } from '../../../model/driver.ts';
import type { Link } from '../../../model/link.ts';
import type { JsonObject } from '../../../model/schema.ts';

/** A job with its final MAC and MTU, taken from the lease, the selection or the config. */
export interface BackendJob extends LinkJob {
  readonly mtu?: number;
  /** The host's link that becomes the port. */
  readonly port: string;
}

export interface Prepared {
  readonly port: string;
  /** The links by which the bridge can be found. */
  readonly uplinks: readonly string[];
  readonly state: JsonObject;
}

/** What joins a Pod to a port: a veth pair, or a VF and its representor. Its methods have the contracts of `Driver`'s. */
export interface Backend {
  /** True where the host's link outlives the attachment, and passes to the next one. */
  readonly reused: boolean;
  prepare(request: LinkRequest, preparation: Preparation): Promise<Prepared>;
  /** For a port on this bridge whose config has no MTU. */
  defaultMtu?(bridge: string): number | undefined;
  create(job: BackendJob, former?: Link): Promise<Link>;
  update(before: BackendJob, after: BackendJob, link: Link): Promise<Link>;
  check(job: BackendJob, link: Link): Promise<Health>;
  remove(job: BackendJob, link: Link | undefined, netns: string | undefined): Promise<void>;
  /** Called before the link joins a bridge with the userspace (netdev) datapath. */
  prepareForUserspaceDatapath(job: BackendJob, link: Link): void;
}
