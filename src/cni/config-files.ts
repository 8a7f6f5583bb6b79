import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import { PluginConfig } from '../model/attachment.ts';
import { Fault, hasCode, messageOf } from '../model/fault.ts';
import { parseJson } from '../model/json.ts';
import { JsonObject, parseOrFault } from '../model/schema.ts';

/** A CNI config as a list, with every key as it was written. */
export type ConfigList = JsonObject & { readonly name: string; readonly plugins: readonly PluginConfig[] };

export interface ConfigFile {
  readonly name: string;
  readonly mode: number;
  readonly list: ConfigList;
}

const Header = z.looseObject({ name: z.string().min(1), plugins: z.array(z.unknown()).optional() });

function namesIn(folder: string, pattern: RegExp): string[] {
  return existsSync(folder)
    ? readdirSync(folder)
        .filter((name) => pattern.test(name))
        .toSorted()
    : [];
}

const readJson = (path: string): JsonObject =>
  parseOrFault(JsonObject, parseJson(readFileSync(path, 'utf8'), 'InvalidNetwork'), 'InvalidNetwork');

function readList(folder: string, file: string): ConfigList {
  const value = readJson(join(folder, file));
  const { name, plugins } = parseOrFault(Header, value, 'InvalidNetwork');
  const listOf = (members: unknown) =>
    parseOrFault(z.array(PluginConfig).min(1), members, 'InvalidNetwork', 'plugins');
  if (plugins) return { ...value, name, plugins: listOf(plugins) };
  if ('type' in value) return { cniVersion: value['cniVersion'], name, plugins: listOf([value]) };
  // The runtime appends the plugins in the folder of the network's name. Here they are all that the network has,
  // and so must come before Patchbay.
  const dropIns = namesIn(join(folder, name), /\.conf$/).map((one) => readJson(join(folder, name, one)));
  return { ...value, name, loadOnlyInlinedPlugins: true, plugins: listOf(dropIns) };
}

/** A folder's CNI configs, in the order that runtimes try them. Throws on a read error, which says nothing of a file. */
export function readConfigFiles(folder: string): {
  files: ConfigFile[];
  broken: { name: string; cause: string }[];
} {
  const files: ConfigFile[] = [];
  const broken = [];
  for (const name of namesIn(folder, /\.(conf|conflist|json)$/)) {
    try {
      files.push({ name, mode: statSync(join(folder, name)).mode & 0o777, list: readList(folder, name) });
    } catch (error) {
      if (!(error instanceof Fault) && !hasCode(error, 'ENOENT', 'EISDIR', 'ENOTDIR', 'ELOOP')) throw error;
      broken.push({ name, cause: messageOf(error) });
    }
  }
  return { files, broken };
}
