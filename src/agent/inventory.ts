// Publishes the node's inventory, from which the command tells where a network can be attached.
import { existsSync, readdirSync } from 'node:fs';
import { readConfigFiles } from '../cni/config-files.ts';
import type { NodeInventory, NodeLink } from '../kinds/node-inventory.ts';
import type { Nad } from '../kube/core.ts';
import type { Informer } from '../kube/informer.ts';
import type { Host } from '../linux/host.ts';
import { HostLinks, isGeneratedName, isUplink } from '../linux/host-links.ts';
import { alternativeNames, type KernelLink } from '../linux/links.ts';
import { firstDefaultRoute } from '../linux/routes.ts';
import type { Network } from '../model/attachment.ts';
import type { Driver } from '../model/driver.ts';
import { Fault, messageOf } from '../model/fault.ts';
import { valueOfKey } from '../model/go-json.ts';
import { memoized } from '../model/memo.ts';
import type { Sandboxes } from '../model/record.ts';
import { readNad } from '../pods/networks.ts';
import { coalesced } from '../runtime/coalesced.ts';
import { findOnHost } from '../runtime/host-path.ts';
import type { AgentContext } from './context.ts';

/** A flapping link costs one write in this time at most. */
const GAP_MS = 1000;
/** No event tells of a new plugin, config file or default route. */
const REFRESH_MS = 10_000;

const networkOf = memoized((nad: Nad): Network[] => {
  const network = readNad(nad);
  return network instanceof Fault ? [] : [network];
});

const linksNamedBy = memoized(({ config }: Network) =>
  config.plugins.flatMap((plugin) => ['master', 'bridge'].map((key) => valueOfKey(plugin, key))),
);

function followsPods({ name, kind, master }: KernelLink): boolean {
  if (kind === undefined) return existsSync(`/sys/class/net/${name}/device/physfn`);
  return isGeneratedName(name) || (kind === 'veth' && Boolean(master));
}

/** The links under each link, by its index. */
function lowerLinks(all: readonly KernelLink[]): Map<number, string[]> {
  const names = new Map(all.map(({ index, name }) => [index, name]));
  // Every port of Open vSwitch has its one datapath as master, the Pods' too.
  const switches = new Set(all.filter(({ kind }) => kind === 'openvswitch').map(({ index }) => index));
  const lower = new Map<number, string[]>();
  const add = (index: number, name: string): unknown => lower.set(index, [...(lower.get(index) ?? []), name]);
  for (const link of all) {
    const { index, kind, master, parent, parentNamespace } = link;
    const parentName =
      kind !== 'veth' && parentNamespace === undefined && parent !== index && names.get(parent ?? 0);
    if (parentName) add(index, parentName);
    // A veth whose peer is here too leads to no card.
    const leadsOut = isUplink(link) && (kind !== 'veth' || parentNamespace !== undefined);
    if (master && leadsOut && !switches.has(master)) add(master, link.name);
  }
  return lower;
}

function filesIn(folder: string): string[] {
  const path = findOnHost(folder);
  return existsSync(path) ? readdirSync(path).filter((name) => !name.startsWith('.')) : [];
}

const sorted = (names: readonly string[]): string[] => [...new Set(names)].toSorted();

interface InventoryDeps {
  readonly host: Host;
  readonly hostLinks: HostLinks;
  readonly drivers: readonly Driver[];
}

export function readInventory(
  { host, hostLinks, drivers }: InventoryDeps,
  nads: readonly Nad[],
  folders: { readonly plugins: readonly string[]; readonly configs?: string },
): NodeInventory {
  const networks = nads.flatMap(networkOf);
  const named = new Set(networks.flatMap(linksNamedBy));
  const route = firstDefaultRoute(host);
  const podLike = [...named].filter((name) => typeof name === 'string').filter(isGeneratedName);
  const all = hostLinks.read([...podLike, ...(route?.index ? [route.index] : [])]);
  const lower = lowerLinks(all);
  const links = all.flatMap((link): NodeLink[] => {
    const { name, index, mtu, up, kind } = link;
    const isListed = named.has(name) || index === route?.index || !followsPods(link);
    const names = [...(isListed ? [name] : []), ...alternativeNames(link).filter((one) => named.has(one))];
    return names.map((one) => ({ name: one, mtu, kind, down: !up || undefined, lower: lower.get(index) }));
  });
  const devices = drivers.flatMap((driver) => networks.flatMap((one) => driver.presentDevices?.(one) ?? []));
  const configs = folders.configs === undefined ? [] : readConfigFiles(findOnHost(folders.configs)).files;
  return {
    links: links.toSorted((a, b) => (a.name < b.name ? -1 : 1)),
    defaultLink: all.find(({ index }) => index === route?.index)?.name,
    devices: sorted(devices),
    plugins: sorted(folders.plugins.flatMap(filesIn)),
    configs: sorted(configs.map(({ list }) => list.name)),
  };
}

/** Returns what to call when a host link has changed. The publisher writes only what differs. */
export function publishInventory(
  { options, host, publisher, idleGate, log, signal }: AgentContext,
  nads: Informer<Nad>,
  sandboxes: Sandboxes,
  drivers: readonly Driver[],
): (index?: number) => void {
  const hostLinks = new HostLinks(host);
  const pluginFolders = new Set([options.cniBinDir]);
  const publish = coalesced(async () => {
    await idleGate.whenIdle();
    if (!nads.loaded || signal.aborted) return;
    for (const { sandbox } of sandboxes.records())
      for (const folder of sandbox.pluginFolders ?? []) pluginFolders.add(folder);
    const folders = { plugins: [...pluginFolders], configs: options.nadConfDir };
    try {
      publisher.publish('inventory', readInventory({ host, hostLinks, drivers }, nads.list(), folders));
    } catch (error) {
      log.warn({ cause: messageOf(error) }, "cannot read the node's links and plugins");
    }
  }, GAP_MS);
  const refresh = (): void => void publish();
  nads.onChange(refresh);
  nads.onListed(refresh);
  setInterval(refresh, REFRESH_MS).unref();
  refresh();
  return (index) => {
    hostLinks.changed(index);
    refresh();
  };
}
