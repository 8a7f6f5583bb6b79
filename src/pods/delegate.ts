// Calls for one `type: patchbay` network, from Multus or any other CNI runtime.
import * as z from 'zod';
import type { PluginRunner } from '../cni/plugin-runner.ts';
import type { CniRequest } from '../cni/protocol.ts';
import { readResult, writeResult } from '../cni/result-versions.ts';
import type { Engine } from '../engine/engine.ts';
import { describeProblem } from '../engine/site.ts';
import type { AttachmentSpec, Network, NetworkConfig } from '../model/attachment.ts';
import { Fault } from '../model/fault.ts';
import { PLUGIN_TYPE } from '../model/names.ts';
import { readNetworkConfig } from '../model/network.ts';
import type { SandboxRecord } from '../model/record.ts';
import { same } from '../model/same.ts';
import type { JsonObject } from '../model/schema.ts';
import { readSelection } from '../model/selection.ts';
import { quote } from '../model/text.ts';
import { runtimeConfigOf, sandboxOf } from './cni-verbs.ts';
import { collect, executedBy, requireAvailable, validAttachments } from './network-verbs.ts';
import type { Networks } from './networks.ts';

export interface DelegateParts {
  readonly engine: Engine;
  readonly networks: Networks;
  readonly plugins: PluginRunner;
}

/** What runtimes add to a config on its way here. */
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

function written(plugin: JsonObject): JsonObject {
  return Object.fromEntries(
    Object.entries(plugin).filter(([key]) => !INJECTED.has(key) && !key.startsWith('cni.dev/')),
  );
}

function configOf({ config }: CniRequest): NetworkConfig {
  return readNetworkConfig({ ...config, prevResult: undefined, runtimeConfig: undefined }, '');
}

/** A runtime does not say which NAD it read, though an overlay's identity and its grants depend on that. */
async function networkOf(networks: Networks, config: NetworkConfig, podNamespace: string): Promise<Network> {
  const isThis = (plugin: JsonObject): boolean => same(written(plugin), written(config.plugins[0] ?? {}));
  const matches = (await networks.named(config.name)).filter((network) =>
    network.config.plugins.some(isThis),
  );
  const own = matches.filter(({ namespace }) => namespace === podNamespace);
  const [network, other] = own.length > 0 ? own : matches;
  if (network && !other) return { ...network, config };
  const subject = `the config ${quote(config.name)}`;
  if (!network)
    throw new Fault('NetworkNotFound', `no NetworkAttachmentDefinition has ${subject}; create one that does`);
  throw new Fault(
    'InvalidNetwork',
    `several NetworkAttachmentDefinitions have ${subject}; give each its own "name"`,
  );
}

async function specOf(networks: Networks, request: CniRequest): Promise<AttachmentSpec> {
  const network = await networkOf(networks, configOf(request), sandboxOf(request).pod.namespace);
  const [args, runtimeConfig] = [new Map(request.args), runtimeConfigOf(request)];
  const asked = {
    name: network.name,
    ips: runtimeConfig['ips'] ?? args.get('IP') ?? null,
    mac: runtimeConfig['mac'] ?? args.get('MAC') ?? null,
  };
  // Multus overwrites `deviceID` with the kubelet's only where the NAD names a resource.
  const id = network.resourceName && z.string().safeParse(request.config['deviceID']).data;
  const selection = readSelection(asked, network.namespace, () => {});
  return { interface: request.ifName, selection, network, device: id ? { id } : undefined, runtimeConfig };
}

async function add({ engine, networks }: DelegateParts, request: CniRequest, key: string): Promise<object> {
  const spec = await specOf(networks, request);
  const present = engine.record(key);
  const had = present?.deleted ? undefined : present?.attachments[0]?.spec;
  if (had && !same([had.selection, had.network.config], [spec.selection, spec.network.config])) {
    throw new Fault('InterfaceInUse', `${request.ifName} is attached with other settings; DEL it first`);
  }
  const result = await engine.add({ key, origin: 'delegate', sandbox: sandboxOf(request) }, [spec]);
  if (!request.config['prevResult']) return writeResult(result, request.cniVersion);
  const earlier = readResult(request.config['prevResult']);
  const ips = result.ips.map((ip) => ({ ...ip, interface: (ip.interface ?? 0) + earlier.interfaces.length }));
  const interfaces = [...earlier.interfaces, ...result.interfaces];
  const routes = [...earlier.routes, ...result.routes];
  return writeResult(
    { interfaces, ips: [...earlier.ips, ...ips], routes, dns: result.dns ?? earlier.dns },
    request.cniVersion,
  );
}

function recordsOn(engine: Engine, { name }: NetworkConfig): Readonly<SandboxRecord>[] {
  return [...engine.records()].filter(
    ({ origin, attachments }) => origin === 'delegate' && attachments[0]?.spec.network.config.name === name,
  );
}

export function isDelegateCall({ config }: CniRequest): boolean {
  return config['type'] === PLUGIN_TYPE && config['driver'] !== undefined;
}

export async function serveDelegate(parts: DelegateParts, request: CniRequest): Promise<object | undefined> {
  const { engine, plugins } = parts;
  const keyOf = (containerId: string, ifName: string): string => `${containerId}:${ifName}`;
  const key = keyOf(request.containerId, request.ifName);
  if (request.command === 'ADD') return add(parts, request, key);
  if (request.command === 'CHECK') return engine.verify(key).then(() => undefined);
  if (request.command === 'DEL') {
    const [owed] = await engine.delete(key);
    // An address that waits for the API server is the agent's to release; a link that stays is the runtime's to know of.
    if (owed && engine.record(key)?.attachments.some(({ phase }) => phase === 'removing'))
      throw new Fault(owed.fault.reason, describeProblem(owed));
    return undefined;
  }
  const records = recordsOn(engine, configOf(request));
  const calls = executedBy(
    records.flatMap(({ attachments }) => attachments),
    request,
  );
  if (request.command === 'STATUS') return requireAvailable(plugins, calls);
  const valid = validAttachments(request);
  const garbage = records.filter(
    (record) => !valid.some(({ containerID, ifname }) => keyOf(containerID, ifname) === record.key),
  );
  return collect(engine, plugins, { garbage, calls, alsoValid: () => valid });
}
