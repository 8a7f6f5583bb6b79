import type { Network, PluginConfig } from '../model/attachment.ts';

/** What the allocators need to know of a type of network. Each driver's definition gives its own. */
export interface DriverTraits {
  readonly name: string;
  /** Whether its segment reaches other nodes, so that host-local can give one address to two Pods. */
  readonly spansNodes?: boolean;
  /** Whether the config makes the link a gateway, at the first address of each subnet that names none. */
  isGateway?(plugin: PluginConfig): boolean;
  /** Gives each of its networks a private scope of addresses, named `DRIVER/ID`. */
  readonly addressScope?: {
    idOf(plugin: PluginConfig, network: Network): string;
    /** Whether nodes take addresses from the scope too, so that a network may not choose another. */
    readonly sharedWithNodes?: boolean;
  };
}
