// Reads Multus's settings from its Pods, and writes what the PatchbayConfig lacks of them.
import * as z from 'zod';
import { PATCHBAY_CONFIGS } from '../../kinds/patchbay-config.ts';
import type { KubeClient } from '../../kube/client.ts';
import { type Pod, PODS } from '../../kube/core.ts';
import { keyOf, Metadata, type Resource } from '../../kube/resource.ts';
import { faultAbout } from '../../model/fault.ts';
import { parseJson } from '../../model/json.ts';
import { JsonObject, parseOrFault } from '../../model/schema.ts';
import { type CarriedSettings, specOf } from '../../pods/adoption/carried-settings.ts';

const Container = z.object({
  command: z.array(z.string()).default([]),
  args: z.array(z.string()).default([]),
  securityContext: z.object({ privileged: z.boolean().optional() }).optional(),
});
const MultusPod = z.object({
  metadata: Metadata,
  spec: z.object({
    containers: z.array(Container),
    volumes: z.array(z.object({ configMap: z.object({ name: z.string() }).optional() })).default([]),
  }),
});
const MULTUS_PODS: Resource<z.infer<typeof MultusPod>> = { ...PODS, schema: MultusPod };

const ConfigMap = z.object({ metadata: Metadata, data: z.record(z.string(), z.string()).default({}) });
const CONFIG_MAPS: Resource<z.infer<typeof ConfigMap>> = {
  apiVersion: 'v1',
  kind: 'ConfigMap',
  plural: 'configmaps',
  schema: ConfigMap,
};

/** The thin plugin's entry point takes `--name=value`, `--name value`, and a bare `--name` for true. */
function flagIn(words: readonly string[], name: string): string | undefined {
  const at = words.findLastIndex((word) => word === `--${name}` || word.startsWith(`--${name}=`));
  const [word, next] = at < 0 ? [] : words.slice(at);
  if (word !== `--${name}`) return word?.slice(name.length + 3);
  return next === undefined || next.startsWith('-') ? 'true' : next;
}

async function configOf(
  kube: KubeClient,
  { metadata, spec }: z.infer<typeof MultusPod>,
): Promise<JsonObject> {
  const words = spec.containers.flatMap(({ command, args }) => [...command, ...args]);
  // The thin plugin's ConfigMap is a sample, unless this flag names a file.
  const usesFile = (flagIn(words, 'multus-conf-file') ?? 'auto') !== 'auto';
  const isConfig = (key: string): boolean =>
    key === 'daemon-config.json' || (usesFile && /\.(json|conf)$/.test(key));
  for (const name of spec.volumes.flatMap(({ configMap }) => configMap?.name ?? [])) {
    const ref = { namespace: metadata.namespace, name };
    const [, text] =
      Object.entries((await kube.get(CONFIG_MAPS, ref))?.data ?? {}).find(([key]) => isConfig(key)) ?? [];
    try {
      if (text !== undefined)
        return parseOrFault(JsonObject, parseJson(text, 'InvalidConfig'), 'InvalidConfig');
    } catch (error) {
      throw faultAbout(`Multus's ConfigMap ${keyOf(ref)}`, error);
    }
  }
  const isolation = flagIn(words, 'namespace-isolation');
  return {
    namespaceIsolation: isolation === undefined ? undefined : /^(1|t|true)$/i.test(isolation),
    globalNamespaces: flagIn(words, 'global-namespaces'),
    multusMasterCNI: flagIn(words, 'multus-master-cni-file-name'),
  };
}

/** Only a privileged Pod that runs on the host's network counts, since any tenant can name a Pod after Multus. */
export async function readMultusConfig(kube: KubeClient, pods: readonly Pod[]): Promise<JsonObject> {
  const candidates = pods.filter(
    ({ metadata, spec, status }) =>
      metadata.name.includes('multus') && spec.hostNetwork && status?.phase === 'Running',
  );
  for (const { metadata } of candidates) {
    const pod = await kube.get(MULTUS_PODS, metadata);
    const isMultus = pod?.spec.containers.some(
      ({ command, args, securityContext }) =>
        securityContext?.privileged &&
        /multus-daemon|entrypoint|--multus-/.test([...command, ...args].join(' ')),
    );
    if (pod && isMultus) return configOf(kube, pod);
  }
  return {};
}

export async function writeSettings(kube: KubeClient, settings: CarriedSettings): Promise<void> {
  const metadata = { name: 'default' };
  const spec = specOf(settings);
  if (await kube.get(PATCHBAY_CONFIGS, metadata)) await kube.patch(PATCHBAY_CONFIGS, metadata, { spec });
  else await kube.create(PATCHBAY_CONFIGS, { metadata, spec });
}
