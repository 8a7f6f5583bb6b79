// The PatchbayConfig's counterparts of Multus's and Whereabouts' settings. Pure.
import * as z from 'zod';
import { listIn } from '../../model/access.ts';
import { same } from '../../model/equality.ts';
import { JsonObject } from '../../model/schema.ts';
import { WhereaboutsDefaults } from '../../model/whereabouts-defaults.ts';
import { PodSettings } from '../settings.ts';

const optional = <T extends z.ZodType>(schema: T) => schema.optional().catch(undefined);

/** As in the daemon's config and in the CNI config alike. */
const MultusConfig = z.object({
  namespaceIsolation: optional(z.boolean()),
  globalNamespaces: optional(z.string().min(1)),
  multusNamespace: optional(z.string().min(1)),
  systemNamespaces: optional(z.array(z.string())),
  defaultNetworks: optional(z.array(z.string()).min(1)),
  clusterNetwork: optional(z.string().min(1)),
  multusMasterCNI: optional(z.string().min(1)),
  delegates: optional(z.array(z.object({ name: z.string() }))),
});

/** A part of the PatchbayConfig's `spec`. It has only what Multus or Whereabouts was set to, and none of their defaults. */
export const CarriedSettings = z
  .object({
    namespaceIsolation: z.boolean(),
    globalNamespaces: z.array(z.string()),
    networksNamespace: z.string(),
    systemNamespaces: z.array(z.string()),
    defaultNetworks: z.array(z.string()),
    clusterNetwork: z.string(),
    whereaboutsDefaults: JsonObject,
  })
  .partial();
export type CarriedSettings = Readonly<z.infer<typeof CarriedSettings>>;

function stated(settings: CarriedSettings): CarriedSettings {
  return Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined));
}

/** Multus takes a name, a file's path, or a folder whose first config counts, as it does under Patchbay. */
function clusterNetworkIn(value: string | undefined): string | undefined {
  if (!value?.includes('/')) return value;
  return /([^/]+\.(?:conf|conflist|json))$/.exec(value)?.[1];
}

/** `lost` says what has no counterpart. */
export function settingsOfMultus(config: JsonObject): { settings: CarriedSettings; lost: string[] } {
  const multus = MultusConfig.parse(config);
  const paths = multus.defaultNetworks?.filter((one) => one.includes('/')) ?? [];
  const primary = multus.clusterNetwork ?? multus.multusMasterCNI ?? multus.delegates?.[0]?.name;
  const settings = stated({
    namespaceIsolation: multus.namespaceIsolation,
    globalNamespaces: multus.globalNamespaces === undefined ? undefined : listIn(multus.globalNamespaces),
    networksNamespace: multus.multusNamespace,
    systemNamespaces: multus.systemNamespaces,
    defaultNetworks: multus.defaultNetworks?.filter((one) => !paths.includes(one)),
    clusterNetwork: clusterNetworkIn(primary),
  });
  const lost = [...paths, ...(multus.delegates?.slice(1).map(({ name }) => name) ?? [])].map(
    (one) => `Multus gives every Pod ${one}, which is no NAD; make it one, and add that to defaultNetworks`,
  );
  return { settings, lost };
}

/** What the spec lacks, and the keys that it sets to something else. An administrator's setting always wins. */
export function compareSettings(
  found: CarriedSettings,
  spec: JsonObject,
): { lacking: CarriedSettings; overruled: string[] } {
  const own: JsonObject = { ...spec, whereaboutsDefaults: WhereaboutsDefaults.parse(spec) };
  const defaults: JsonObject = PodSettings.parse({});
  const differing = Object.entries(found).filter(([key, value]) => !same(value, own[key] ?? defaults[key]));
  return {
    lacking: Object.fromEntries(differing.filter(([key]) => own[key] === undefined)),
    overruled: differing.map(([key]) => key).filter((key) => own[key] !== undefined),
  };
}

/** As a merge patch of the spec. */
export function specOf({ whereaboutsDefaults, ...rest }: CarriedSettings): JsonObject {
  return { ...rest, ...(whereaboutsDefaults && { addresses: { whereaboutsDefaults } }) };
}
