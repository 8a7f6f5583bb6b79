import * as z from 'zod';
import type { AttachmentSpec, NetworkConfig, PluginConfig } from './attachment.ts';
import { CNI_VERSIONS } from './cni-version.ts';
import { Fault, fieldFault, type FieldPath, formatPath } from './fault.ts';
import { parseJson } from './json.ts';
import { PLUGIN_TYPE } from './names.ts';
import { isObject, type JsonObject, parseOrFault } from './schema.ts';
import { quote } from './text.ts';
import { vlanEntries } from './vlan-keys.ts';

/** The CNI specification's rule for a network's name. Plugins make paths of it, as runtimes do of a `type`. */
const PLAIN_NAME = /^[a-zA-Z0-9][\w.-]{0,252}$/;

const flag = z.union([z.boolean(), z.stringbool()]).optional();
const Header = z.object({
  cniVersion: z.string().nullish(),
  cniVersions: z.array(z.string()).nullish(),
  name: z.string().nullish(),
  disableCheck: flag,
  disableGC: flag,
  plugins: z.array(z.unknown()).min(1, 'list at least one plugin').optional(),
});

function invalid(message: string): Fault {
  return new Fault('InvalidNetwork', message);
}

function requirePlainName(path: FieldPath, value: string): string {
  if (PLAIN_NAME.test(value)) return value;
  throw fieldFault(
    'InvalidNetwork',
    path,
    `${quote(value)} is not a plain name; use only letters, digits, "_", "." and "-"`,
  );
}

function readPlugin(plugin: unknown, path: FieldPath): PluginConfig {
  const subject = formatPath(path) || 'the config';
  if (!isObject(plugin)) throw invalid(`${subject} must be an object`);
  const { type, ipam } = plugin;
  if (typeof type !== 'string' || type === '') {
    const near = Object.keys(plugin).find((key) => key !== 'type' && /^\W*type\W*$/i.test(key));
    throw invalid(
      `${subject} has no "type"${near ? `; rename its key ${quote(near)}` : '; name the plugin there'}`,
    );
  }
  if (isObject(ipam) && typeof ipam['type'] === 'string' && ipam['type']) {
    requirePlainName([...path, 'ipam', 'type'], ipam['type']);
  }
  return { ...plugin, type: requirePlainName([...path, 'type'], type) };
}

/** The newest version that both sides know. Plugins read a config without one as 0.1.0. */
function versionOf({ cniVersion, cniVersions }: z.infer<typeof Header>): string {
  const offered = [cniVersion ?? '', ...(cniVersions ?? [])].filter(Boolean);
  const known =
    offered.length === 0 ? '0.1.0' : CNI_VERSIONS.findLast((version) => offered.includes(version));
  if (known) return known;
  throw fieldFault(
    'InvalidNetwork',
    ['cniVersion'],
    `${quote(offered.join(', '))} is not one of ${CNI_VERSIONS.join(', ')}`,
  );
}

/** Reads a single config or a list. Plugins' own fields are kept as they are. */
export function readNetworkConfig(value: unknown, fallbackName: string): NetworkConfig {
  if (!isObject(value)) throw invalid('the config must be a JSON object');
  const header = parseOrFault(Header, value, 'InvalidNetwork');
  return {
    cniVersion: versionOf(header),
    name: requirePlainName(['name'], header.name || fallbackName),
    plugins: header.plugins?.map((plugin, at) => readPlugin(plugin, ['plugins', at])) ?? [
      readPlugin(value, []),
    ],
    disableCheck: header.disableCheck,
    disableGC: header.disableGC,
  };
}

export function parseNetworkConfig(text: string, fallbackName: string): NetworkConfig {
  return readNetworkConfig(parseJson(text, 'InvalidNetwork'), fallbackName);
}

/** As `parseNetworkConfig`, for a config that is yet to be used. No plugin sees a list's own keys. */
export function parseNadConfig(text: string, fallbackName: string): NetworkConfig {
  const value = parseJson(text, 'InvalidNetwork');
  const [key] = (isObject(value) && value['plugins'] ? vlanEntries(value) : [])[0] ?? [];
  if (key === undefined) return readNetworkConfig(value, fallbackName);
  const message = `${quote(key)} beside "plugins" would isolate nothing; move it into the plugin that makes the link`;
  throw new Fault('InvalidNetwork', message, { path: [key] });
}

type TypedBlock = JsonObject & { readonly type: string };

function isTyped(block: unknown): block is TypedBlock {
  return isObject(block) && typeof block['type'] === 'string' && block['type'] !== '';
}

/** A plugin's `ipam` block, unless it names no type and so asks for no address. */
export function ipamOf({ ipam }: PluginConfig): TypedBlock | undefined {
  return isTyped(ipam) ? ipam : undefined;
}

/** As Go reads a key: in any letter case, the last one winning. */
export function valueOfKey(fields: JsonObject, key: string): unknown {
  return Object.entries(fields).findLast(([written]) => written.toLowerCase() === key.toLowerCase())?.[1];
}

/** The driver or plugin that a member names. */
export function typeOf({ type, driver }: PluginConfig): unknown {
  return type === PLUGIN_TYPE ? driver : type;
}

/** Whether the selection asks for addresses of a network that has no `ipam` block. */
export function hasBareRequest({ selection, network }: AttachmentSpec): boolean {
  return Boolean(selection.ips ?? selection.cniArgs?.['ips']) && !network.config.plugins.some(ipamOf);
}

export function declares({ capabilities }: PluginConfig, capability: string): boolean {
  return isObject(capabilities) && capabilities[capability] === true;
}

/** The plugin with these merged over its `args.cni`. */
export function withCniArgs(plugin: PluginConfig, cniArgs: JsonObject): PluginConfig {
  const args = isObject(plugin['args']) ? plugin['args'] : {};
  const own = isObject(args['cni']) ? args['cni'] : {};
  return { ...plugin, args: { ...args, cni: { ...own, ...cniArgs } } };
}

/** The attachment's chain, with the selection's `cni-args`. */
export function membersOf({ network, selection: { cniArgs } }: AttachmentSpec): PluginConfig[] {
  return network.config.plugins.map((plugin) => (cniArgs ? withCniArgs(plugin, cniArgs) : plugin));
}

export function isMultus({ type }: PluginConfig): boolean {
  return type === 'multus' || type === 'multus-shim';
}

const Stacked = z.union([
  z.object({ linksInContainer: z.literal(true), links: z.array(z.object({ name: z.string() })) }),
  z.object({ linkInContainer: z.literal(true), master: z.string() }),
]);

/** The Pod's interfaces that this network is built on, such as a bond's members. */
export function interfacesUnder(config: NetworkConfig): string[] {
  return config.plugins.flatMap((plugin) => {
    const stacked =
      (plugin['linksInContainer'] ?? plugin['linkInContainer']) ? Stacked.safeParse(plugin).data : undefined;
    if (!stacked) return [];
    return 'links' in stacked ? stacked.links.map(({ name }) => name) : [stacked.master];
  });
}

/** Whether any field of the config has this value, which is all that is known of an executed plugin's parent. */
export function mentions(config: NetworkConfig, linkName: string): boolean {
  return JSON.stringify(config.plugins).includes(JSON.stringify(linkName));
}

/** What runtimes add to a config on its way to a plugin. */
const INJECTED = new Set([
  'name',
  'cniVersion',
  'runtimeConfig',
  'prevResult',
  'args',
  'deviceID',
  'pciBusID',
  'capabilities',
]);

export function writtenPart(plugin: JsonObject): JsonObject {
  return Object.fromEntries(
    Object.entries(plugin).filter(([key]) => !INJECTED.has(key) && !key.startsWith('cni.dev/')),
  );
}
