// Scopes that belong to one network, so that nobody who may not join it can take its addresses.
import type { Network, PluginConfig } from '../../model/attachment.ts';
import { PLUGIN_TYPE } from '../../model/names.ts';
import { quote } from '../../model/text.ts';
import type { DriverTraits } from '../driver-traits.ts';
import { badField } from '../fields.ts';

export interface ScopeRules {
  /** For a block with no `network_name`. */
  readonly defaultScope: string;
  readonly sharedWithNodes?: boolean;
  /** The prefixes of private scopes, which `network_name` may not use. */
  readonly reserved?: readonly string[];
}

export function privateScope(driver: string, id: string): string {
  return `${driver}/${id}`;
}

export function scopeRulesOf(
  plugin: PluginConfig | undefined,
  network: Network,
  drivers: readonly DriverTraits[],
): ScopeRules {
  const reserved = drivers
    .filter(({ addressScope }) => addressScope)
    .map(({ name }) => privateScope(name, ''));
  const driver = drivers.find(({ name }) => name === plugin?.['driver']);
  if (plugin?.type !== PLUGIN_TYPE || !driver?.addressScope) return { defaultScope: '', reserved };
  return {
    defaultScope: privateScope(driver.name, driver.addressScope.idOf(plugin, network)),
    sharedWithNodes: driver.addressScope.sharedWithNodes,
    reserved,
  };
}

export function chooseScope(networkName: string | undefined, rules: ScopeRules): string {
  if (networkName === undefined || networkName === rules.defaultScope) return rules.defaultScope;
  const path = ['ipam', 'network_name'];
  if (rules.sharedWithNodes) throw badField(path, "remove it, or Pods would be given the nodes' addresses");
  const reserved = rules.reserved?.find((prefix) => networkName.startsWith(prefix));
  if (reserved) throw badField(path, `names that start with ${quote(reserved)} are reserved; choose another`);
  return networkName;
}
