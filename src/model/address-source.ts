import * as z from 'zod';
import type { Attachment } from './attachment.ts';
import type { JsonObject } from './schema.ts';

/** A route as CNI writes it. */
export const Route = z.object({
  dst: z.string(),
  gw: z.string().optional(),
  mtu: z.int().optional(),
  advmss: z.int().optional(),
  priority: z.int().optional(),
  table: z.int().optional(),
  scope: z.int().optional(),
});
export type Route = Readonly<z.infer<typeof Route>>;

export const Dns = z.object({
  nameservers: z.array(z.string()).optional(),
  domain: z.string().optional(),
  search: z.array(z.string()).optional(),
  options: z.array(z.string()).optional(),
});
export type Dns = Readonly<z.infer<typeof Dns>>;

export const LeasedAddress = z.object({
  /** With its prefix length, in canonical spelling. */
  address: z.string(),
  gateway: z.string().optional(),
  /** What reserves the address, by a name that no other source or scope uses. Absent where nothing does. */
  claim: z.string().optional(),
});
export type LeasedAddress = Readonly<z.infer<typeof LeasedAddress>>;

/** What an address source gave an attachment. Stored in the journal. */
export const Lease = z.object({
  ips: z.array(LeasedAddress),
  routes: z.array(Route),
  dns: Dns.optional(),
  /** Another Pod uses these addresses now, so announcing them would take its traffic. */
  quiet: z.boolean().optional(),
  /** Link settings that the source dictates. They win over the network's and the selection's. */
  mac: z.string().optional(),
  vlan: z.int().optional(),
  mtu: z.int().optional(),
  /** The port's identity in an outside control plane, such as OVN's `iface-id`. */
  portId: z.string().optional(),
});
export type Lease = Readonly<z.infer<typeof Lease>>;

export const EMPTY_LEASE: Lease = { ips: [], routes: [] };

export interface AddressJob {
  readonly attachment: Attachment;
  /** The plugin's `ipam` block. */
  readonly ipam: JsonObject;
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

  /** False leaves the block to the real plugin. Never throws. */
  accepts(ipam: JsonObject): boolean;
  /** Throws a Fault for a job that cannot work, and returns warnings. Has no effect. */
  validate(job: AddressJob): readonly string[];

  /**
   * `held` lists addresses that this sandbox already holds, under this interface or another one, and that
   * the attachment may take over. Where one fits the request, it is kept rather than a new one claimed.
   * After a failure the engine calls `release`, so nothing needs undoing here.
   */
  claim(job: AddressJob, held: readonly LeasedAddress[]): Promise<Lease>;
  /** The lease behind a result that the real plugin gave. It claims nothing: `restore` follows. */
  inherit?(job: AddressJob, given: Pick<Lease, 'ips' | 'routes' | 'dns'>): Lease;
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
