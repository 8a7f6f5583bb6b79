// What the node's reconciler needs from the allocator and from the overlay.
import type { KernelLink } from '../../../linux/links.ts';
import type { NewVeth } from '../../../linux/veth.ts';
import type { Health } from '../../../model/driver.ts';
import type { Ipam } from '../system-network.ts';

/** The node's own claims in the cluster allocator. Addresses have their prefix length. */
export interface NodeAddresses {
  /** Prefers `former` if it is in the range and available, then an address that the node holds, then a free one. */
  claim(network: string, ipam: Ipam, former: string | undefined): Promise<string>;
  /** Frees all that the node holds for the network, except `keep`. */
  release(network: string, keep?: string): Promise<void>;
  /** The networks that the node holds an address for. */
  networks(): Promise<string[]>;
  /** Calls the listener when one of the node's claims may have been removed. */
  onClaimLost(listener: () => void): void;
}

export interface Port {
  readonly overlay: string;
  readonly name: string;
  readonly mtu?: number | undefined;
}

/** Veths into the encrypted overlay. */
export interface Overlay {
  plug(port: Port, peer: NewVeth['peer']): Promise<KernelLink>;
  mtuOf(port: Port): Promise<number>;
  repair(port: Port): Promise<void>;
  check(port: Port): Promise<Health>;
  unplug(name: string): Promise<void>;
}
