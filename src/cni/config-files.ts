import { existsSync, lstatSync, readdirSync, readFileSync, statSync } from 'node:fs';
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
  /** Why runtimes reject it, though Patchbay can read it. */
  readonly flaw?: string;
}

export interface BrokenFile {
  readonly name: string;
  readonly cause: string;
  /** A symbolic link to nothing that the agent can see. The runtime may well see it. */
  readonly isOutOfReach: boolean;
}

const Header = z.looseObject({ name: z.string().min(1), plugins: z.array(z.unknown()).optional() });

function namesIn(folder: string, pattern: RegExp): string[] {
  return existsSync(folder)
    ? readdirSync(folder)
        .filter((name) => pattern.test(name))
        .toSorted()
    : [];
}

/** Plugins read 64-bit integers, which a number would round. */
const keepingDigits = (_: string, value: unknown, context?: { source?: string }): unknown =>
  context?.source && Number.isInteger(value) && !Number.isSafeInteger(value)
    ? JSON.rawJSON(context.source)
    : value;

function readJson(path: string): { value: JsonObject; isStrict: boolean } {
  const text = readFileSync(path, 'utf8');
  const value = parseOrFault(JsonObject, parseJson(text, 'InvalidNetwork'), 'InvalidNetwork');
  try {
    return { value: JsonObject.parse(JSON.parse(text, keepingDigits)), isStrict: true };
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    return { value, isStrict: false };
  }
}

function asList(folder: string, value: JsonObject): ConfigList {
  const { name, plugins } = parseOrFault(Header, value, 'InvalidNetwork');
  const listOf = (members: unknown) =>
    parseOrFault(z.array(PluginConfig).min(1), members, 'InvalidNetwork', 'plugins');
  if (plugins) return { ...value, name, plugins: listOf(plugins) };
  if ('type' in value) return { cniVersion: value['cniVersion'], name, plugins: listOf([value]) };
  // The runtime appends the plugins in the folder of the network's name. Here they are all that the network has,
  // and so must come before Patchbay.
  const dropIns = namesIn(join(folder, name), /\.conf$/).map(
    (one) => readJson(join(folder, name, one)).value,
  );
  return { ...value, name, loadOnlyInlinedPlugins: true, plugins: listOf(dropIns) };
}

function readConfigFile(folder: string, name: string): ConfigFile {
  const { value, isStrict } = readJson(join(folder, name));
  const file = { name, mode: statSync(join(folder, name)).mode & 0o777, list: asList(folder, value) };
  if (!isStrict) return { ...file, flaw: 'it is not strict JSON' };
  const fitsExtension = name.endsWith('.conflist')
    ? 'plugins' in value || !('type' in value)
    : 'type' in value;
  return fitsExtension
    ? file
    : { ...file, flaw: 'a list needs the extension .conflist, and a single plugin .conf' };
}

/** A folder's CNI configs, in the order that runtimes try them. Throws on a read error, which says nothing of a file. */
export function readConfigFiles(folder: string): {
  files: ConfigFile[];
  broken: BrokenFile[];
} {
  const files: ConfigFile[] = [];
  const broken = [];
  for (const name of namesIn(folder, /\.(conf|conflist|json)$/)) {
    try {
      files.push(readConfigFile(folder, name));
    } catch (error) {
      if (!(error instanceof Fault) && !hasCode(error, 'ENOENT', 'EISDIR', 'ENOTDIR', 'ELOOP')) throw error;
      const isLink = lstatSync(join(folder, name), { throwIfNoEntry: false })?.isSymbolicLink() ?? false;
      broken.push({ name, cause: messageOf(error), isOutOfReach: isLink && hasCode(error, 'ENOENT') });
    }
  }
  return { files, broken };
}
