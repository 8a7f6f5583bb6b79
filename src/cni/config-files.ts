import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { NetworkConfig } from '../model/attachment.ts';
import { messageOf } from '../model/fault.ts';
import { PLUGIN_TYPE } from '../model/names.ts';
import { isMultus, parseNetworkConfig } from '../model/network.ts';

export type ConfigFile = { readonly name: string } & (
  | { readonly config: NetworkConfig }
  | { readonly config?: undefined; readonly error: string }
);

/** A folder's CNI configs, in the order that runtimes try them. */
export function readConfigFiles(folder: string): ConfigFile[] {
  const names = existsSync(folder)
    ? readdirSync(folder).filter((name) => /\.(conf|conflist|json)$/.test(name))
    : [];
  return names.toSorted().map((name) => {
    try {
      return { name, config: parseNetworkConfig(readFileSync(join(folder, name), 'utf8'), '') };
    } catch (error) {
      return { name, error: messageOf(error) };
    }
  });
}

/** Whether the config hands over to other networks, as Patchbay's and Multus's do. */
export function isMultiplexer({ plugins }: NetworkConfig): boolean {
  return plugins.some((plugin) => plugin.type === PLUGIN_TYPE || isMultus(plugin));
}
