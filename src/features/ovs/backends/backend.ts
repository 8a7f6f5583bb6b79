import type { Health, LinkJob, LinkRequest, Preparation } from '../../../model/driver.ts';
import type { Link } from '../../../model/link.ts';
import type { JsonObject } from '../../../model/schema.ts';

/** A job with the MAC and MTU settled from all that may ask for them. */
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

/** What joins a Pod to a port: a veth pair, or a VF and its representor. The calls are a driver's. */
export interface Backend {
  /** True where the host's link outlives the attachment, and passes to the next one. */
  readonly reused: boolean;
  prepare(request: LinkRequest, preparation: Preparation): Promise<Prepared>;
  create(job: BackendJob, former?: Link): Promise<Link>;
  update(before: BackendJob, after: BackendJob, link: Link): Promise<Link>;
  check(job: BackendJob, link: Link): Promise<Health>;
  remove(job: BackendJob, link: Link | undefined, netns: string | undefined): Promise<void>;
  /** Called before the link joins a bridge whose datapath is a process. */
  suitUserspace(job: BackendJob, link: Link): void;
}
