// Checks a network as the agent would for a Pod that asks for it, and looks for slips besides.
import type { DriverDefinition, SourceDefinition } from '../features/feature.ts';
import { DRIVERS, SOURCES } from '../features/index.ts';
import type { Attachment, Network, PluginConfig, Selection } from '../model/attachment.ts';
import { Fault } from '../model/fault.ts';
import { PLUGIN_TYPE } from '../model/names.ts';
import { nearMiss } from '../model/near-miss.ts';
import { ipamOf, membersOf } from '../model/network.ts';
import { isObject, type JsonObject } from '../model/schema.ts';
import { quote } from '../model/text.ts';
import { error, type Finding, findingsOf, warning } from './finding.ts';

export const CONFIG_PATH = ['spec', 'config'];

const SHARED_KEYS = 'cniVersion cniVersions name type driver ipam dns args capabilities runtimeConfig'.split(
  ' ',
);
const DRIVER_NAMES = DRIVERS.map(({ name }) => name);
const SOURCE_TYPES = SOURCES.flatMap(({ types }) => types);
/** Those that a config of type `patchbay` can name. */
const OWN_DRIVERS = DRIVERS.filter(({ selectedOnlyBy }) => selectedOnlyBy !== 'type');
/** Real plugins whose names are close to those of the native ones. */
const OTHER_TYPES = ['macvtap', 'ipoib', 'ib-sriov', 'ovn', 'ovn4nfv', 'vxlan'];

function slipsIn(fields: JsonObject, known: readonly string[], prefix: string): string[] {
  // Go matches keys in any case.
  const unknown = Object.keys(fields).filter(
    (key) => !known.some((one) => one.toLowerCase() === key.toLowerCase()),
  );
  return unknown.flatMap((key) => {
    const meant = nearMiss(key, known);
    return meant
      ? `${prefix}${quote(key).slice(1, -1)}: this key has no effect; did you mean "${meant}"?`
      : [];
  });
}

function typeSlip(field: string, type: string, known: readonly string[]): string[] {
  const meant = OTHER_TYPES.includes(type) ? undefined : nearMiss(type, known);
  return meant ? [`${field}: each node needs a plugin named ${quote(type)}; did you mean "${meant}"?`] : [];
}

function driverOf(plugin: PluginConfig): DriverDefinition | undefined {
  if (plugin.type === PLUGIN_TYPE) return OWN_DRIVERS.find(({ name }) => name === plugin['driver']);
  return DRIVERS.find(({ name }) => name === plugin.type);
}

/** An executed plugin may read its block in its own way, as Calico does with host-local's subnet. */
function sourceOf(type: string, isNative: boolean, settings: unknown): SourceDefinition | undefined {
  const source = SOURCES.find(({ types }) => types.includes(type));
  if (source?.isDisabled?.(type, settings)) return undefined;
  return isNative || source?.servesPlugins ? source : undefined;
}

function checkMember(attachment: Attachment, plugin: PluginConfig, settings: unknown): Finding[] {
  const own = plugin.type === PLUGIN_TYPE;
  const driver = driverOf(plugin);
  const refuse = (why: string): Finding[] => [error(CONFIG_PATH, new Fault('InvalidNetwork', why))];
  if (own && !driver)
    return refuse(`driver: it must be one of ${OWN_DRIVERS.map(({ name }) => name).join(', ')}`);
  if (/^multus(-shim)?$/.test(plugin.type))
    return refuse("type: Multus cannot be a network; name its delegate's config instead");
  if (!own && driver?.selectedOnlyBy === 'driver')
    return [
      warning(CONFIG_PATH, `type: for Patchbay's, write "type": "patchbay", "driver": "${plugin.type}"`),
    ];

  const ipam = ipamOf(plugin);
  const source = ipam && sourceOf(ipam.type, driver !== undefined, settings);
  const untyped = driver && !ipam && isObject(plugin['ipam']) && Object.keys(plugin['ipam']).length > 0;
  const slips = [
    ...(driver
      ? slipsIn(plugin, [...SHARED_KEYS, ...driver.keys], '')
      : typeSlip('type', plugin.type, DRIVER_NAMES)),
    ...(ipam
      ? source
        ? slipsIn(ipam, ['type', ...source.keys], 'ipam.')
        : typeSlip('ipam.type', ipam.type, SOURCE_TYPES)
      : []),
    ...(untyped ? ['ipam: it has no "type", so the interface gets no address'] : []),
  ];
  const checked = [
    ...findingsOf(CONFIG_PATH, () => driver?.check({ attachment, plugin }) ?? []),
    ...findingsOf(CONFIG_PATH, () => (ipam && source?.check({ attachment, ipam })) ?? []),
  ];
  const isRepeat = ({ message }: Finding): boolean => {
    const key = /"([^"]+)" has no effect/.exec(message)?.[1];
    return slips.some((slip) => slip.replace(/^ipam\./, '').startsWith(`${key}:`));
  };
  return [
    ...checked.filter((finding) => !isRepeat(finding)),
    ...slips.map((slip) => warning(CONFIG_PATH, slip)),
  ];
}

/** `settings` is the PatchbayConfig's `spec`, where it is known. */
export function checkNetwork(network: Network, settings?: unknown, asked?: Selection): Finding[] {
  const { namespace, name, resourceName, config } = network;
  const attachment: Attachment = {
    interface: asked?.interface ?? 'net1',
    selection: asked ?? { namespace, name },
    network,
    device: resourceName === undefined ? undefined : { id: '0000:00:00.0' },
    sandbox: { id: '', netns: '', args: [], pod: { namespace, name: '', uid: '' } },
  };
  return membersOf(attachment).flatMap((plugin, at) =>
    checkMember(attachment, plugin, settings).map((finding) =>
      config.plugins.length > 1 ? { ...finding, message: `plugins[${at}]: ${finding.message}` } : finding,
    ),
  );
}

/** What is wrong with asking this of the network, beyond what is wrong with the network itself. */
export function checkSelection(network: Network, selection: Selection): Finding[] {
  const known = new Set(checkNetwork(network).map(({ message }) => message));
  const findings = checkNetwork(network, undefined, selection).filter(({ message }) => !known.has(message));
  const { plugins } = network.config;
  const noSource = selection.ips && plugins.every((plugin) => driverOf(plugin) && !ipamOf(plugin));
  const unheeded =
    'ips: it has no effect, since the network has no ipam block; add {"ipam": {"type": "static"}}';
  return noSource ? [...findings, warning([], unheeded)] : findings;
}
