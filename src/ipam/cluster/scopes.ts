// Scopes that belong to one network, so that nobody who may not join it can take its addresses.
import { type Network, type PluginConfig, qualifiedName } from '../../model/attachment.ts';
import { PLUGIN_TYPE } from '../../model/names.ts';
import { quote } from '../../model/text.ts';
import { badField } from '../fields.ts';

const OVERLAY = 'overlay/';
const SYSTEM_NETWORK = 'system-network/';

/** Shared by the nodes and by the Pods whose namespace is granted the network. */
export function systemNetworkScope(name: string): string {
  return SYSTEM_NETWORK + name;
}

export function defaultScopeOf(plugin: PluginConfig | undefined, network: Network): string {
  if (plugin?.type !== PLUGIN_TYPE) return '';
  if (plugin['driver'] === 'system-network') return systemNetworkScope(String(plugin['systemNetwork']));
  return plugin['driver'] === 'overlay' ? OVERLAY + qualifiedName(network) : '';
}

export function chooseScope(networkName: string | undefined, defaultScope: string): string {
  if (networkName === undefined || networkName === defaultScope) return defaultScope;
  if (defaultScope.startsWith(SYSTEM_NETWORK)) {
    throw badField('ipam.network_name', "remove it, or Pods would be given the nodes' addresses");
  }
  const reserved = [OVERLAY, SYSTEM_NETWORK].find((prefix) => networkName.startsWith(prefix));
  if (reserved)
    throw badField(
      'ipam.network_name',
      `names that start with ${quote(reserved)} are reserved; choose another`,
    );
  return networkName;
}
