// Reads a reference plugin's config the way that plugin does.
import * as z from 'zod';
import type { PluginConfig } from '../../model/attachment.ts';
import type { Warning } from '../../model/fault.ts';
import { Dns, type Lease } from '../../model/lease.ts';
import { parseMac } from '../../model/mac.ts';
import { memoized } from '../../model/memo.ts';
import { PLUGIN_TYPE } from '../../model/names.ts';
import { faultOfIssues } from '../../model/schema.ts';

/** An empty string and zero mean "not set" to the reference plugins. */
export const LinkName = z
  .string()
  .regex(/^[^\s/:\p{Cc}]{0,127}$/u, 'not a link name')
  .transform((name) => name || undefined);
export const Mtu = z
  .int()
  .refine((mtu) => mtu === 0 || (mtu >= 68 && mtu <= 65535), 'must be between 68 and 65535')
  .transform((mtu) => mtu || undefined);
export const Mac = z
  .string()
  .refine((mac) => mac === '' || parseMac(mac) !== undefined, 'not a unicast MAC address')
  .transform(parseMac);
export const MacHolder = z.object({ mac: Mac.optional() });
export const VlanId = z.int().min(0).max(4094);

export const COMMON_KEYS = { dns: Dns.optional(), ipam: z.looseObject({}).optional() };

/** Keys that one of these plugins reads and another silently ignores. */
const FOREIGN_KEYS = ['bridge', 'master', 'device', 'mode', 'mtu', 'mac', 'isGateway'];

export interface ConfigReader<Config> {
  /** The plugin's type. */
  readonly name: string;
  readonly keys: readonly string[];
  /** False where the real plugin should run: a field has the wrong type, or a value that only it may know. */
  accepts(plugin: PluginConfig): boolean;
  /** Throws a Fault that names the field. */
  read(plugin: PluginConfig): Config;
  /** Also for a config that is not accepted: throws where the real plugin must fail too, and warns where it may. */
  check(plugin: PluginConfig): Warning[];
}

/** `hints` says what to write instead of a key that this plugin ignores. */
export function configReader<Config>(
  name: string,
  schema: z.ZodType<Config> & { readonly shape: object },
  hints: Readonly<Record<string, string>> = {},
): ConfigReader<Config> {
  const spellings = new Map(Object.keys(schema.shape).map((key) => [key.toLowerCase(), key]));
  // Go matches keys in any case, and reads null as absent.
  const known = (plugin: PluginConfig): unknown =>
    Object.fromEntries(
      Object.entries(plugin).flatMap(([key, value]) => {
        const spelling = spellings.get(key.toLowerCase());
        return spelling === undefined || value === null ? [] : [[spelling, value]];
      }),
    );
  const parsed = memoized((plugin: PluginConfig) => schema.safeParse(known(plugin)));

  function accepts(plugin: PluginConfig): boolean {
    if (plugin.type !== name) return plugin.type === PLUGIN_TYPE && plugin.driver === name;
    const issues = parsed(plugin).error?.issues ?? [];
    return !issues.some(({ code }) => code === 'invalid_type' || code === 'invalid_value');
  }

  function read(plugin: PluginConfig): Config {
    const result = parsed(plugin);
    if (result.success) return result.data;
    throw faultOfIssues(result.error.issues, 'InvalidNetwork');
  }

  function check(plugin: PluginConfig): Warning[] {
    const ignored = FOREIGN_KEYS.filter((key) => plugin[key] && !spellings.has(key.toLowerCase())).map(
      (key) => ({
        message: `"${key}" has no effect on a ${name} network; ${hints[key] ?? 'remove it'}`,
        path: [key],
      }),
    );
    if (accepts(plugin)) {
      read(plugin);
      return ignored;
    }
    const issues = parsed(plugin).error?.issues ?? [];
    const mistyped = issues.filter(({ code, path }) => code === 'invalid_type' && path.length === 1);
    if (mistyped.length > 0) throw faultOfIssues(mistyped, 'InvalidNetwork');
    const unknown = issues.filter((issue) => issue.code === 'invalid_value' && issue.values.length > 1);
    return [...unknown.map((issue) => faultOfIssues([issue], 'InvalidNetwork')), ...ignored];
  }

  return { name, keys: [...spellings.values()], accepts, read, check };
}

/** Except for bridge, the reference plugins report the config's DNS settings and never the IPAM plugin's. */
export function withConfiguredDns(lease: Lease, dns: Lease['dns']): Lease {
  return { ...lease, dns };
}
