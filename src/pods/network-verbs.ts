// GC and STATUS, which concern whole networks.
import * as z from 'zod';
import type { NetworkCall, PluginRunner, ValidAttachment } from '../cni/plugin-runner.ts';
import type { CniRequest } from '../cni/protocol.ts';
import { executesIpam } from '../engine/assignment.ts';
import type { Engine } from '../engine/engine.ts';
import { describeProblem } from '../engine/site.ts';
import type { NetworkConfig } from '../model/attachment.ts';
import { Fault, messageOf } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import { sameNetwork } from '../model/interface-names.ts';
import { PluginFault } from '../model/plugins.ts';
import type { AttachmentRecord, SandboxRecord } from '../model/record.ts';
import { canonical } from '../model/equality.ts';
import { parseOrFault } from '../model/schema.ts';
import { noPrimaryNetwork, type PodVerbParts } from './cni-verbs.ts';

const Valid = z.array(z.object({ containerID: z.string(), ifname: z.string() })).nullish();

/** Go writes an empty list as null. With no list at all, nothing can be told to be garbage. */
export function validAttachments({ config }: CniRequest): ValidAttachment[] {
  const key = ['cni.dev/valid-attachments', 'cni.dev/attachments'].find((name) => name in config);
  if (key === undefined) throw new Fault('InvalidRequest', 'GC needs "cni.dev/valid-attachments"');
  return parseOrFault(Valid, config[key], 'InvalidRequest', key) ?? [];
}

function callsOf(config: NetworkConfig, { pluginFolders: folders }: CniRequest): NetworkCall[] {
  return config.plugins.map((plugin) => ({ config, plugin, folders }));
}

/** Each plugin that these attachments executed, once. */
function executedBy(records: readonly AttachmentRecord[], request: CniRequest): NetworkCall[] {
  const calls = records.flatMap((record) =>
    callsOf(record.spec.network.config, request).flatMap((call, member): NetworkCall[] => {
      if (record.driver?.member === member) return executesIpam(record) ? [{ ...call, ipam: 'only' }] : [];
      return [{ ...call, ipam: record.source?.member === member ? 'served' : undefined }];
    }),
  );
  return [...new Map(calls.map((call) => [canonical(call), call])).values()];
}

function attachmentsOn(engine: Engine, { name }: NetworkConfig): ValidAttachment[] {
  return [...engine.records()].flatMap(({ sandbox, attachments }) =>
    attachments
      .filter(({ spec }) => spec.network.config.name === name)
      .map(({ spec }) => ({ containerID: sandbox.id, ifname: spec.interface })),
  );
}

export interface Collection {
  readonly garbage: readonly Readonly<SandboxRecord>[];
  readonly calls: readonly NetworkCall[];
  /** What is in use besides the journal's attachments, by the network's name. */
  readonly alsoValid: (config: NetworkConfig) => readonly ValidAttachment[];
}

/** Deletes the garbage, then gives each plugin the list for its own network. It goes on past failures. */
export async function collect(
  engine: Engine,
  plugins: PluginRunner,
  { garbage, calls, alsoValid }: Collection,
): Promise<undefined> {
  const failures = (await Promise.all(garbage.map(({ key }) => engine.delete(key))))
    .flat()
    .map(describeProblem);
  // A live add between the list and the plugin's sweep would be taken for garbage.
  await engine.exclusively(async () => {
    for (const call of calls) {
      const all = [...alsoValid(call.config), ...attachmentsOn(engine, call.config)];
      const valid = [...new Map(all.map((one) => [canonical(one), one])).values()];
      await plugins.gc(call, valid).catch((error: unknown) => failures.push(messageOf(error)));
    }
  });
  if (failures.length > 0) throw new Fault('PluginFailed', failures.join('; '));
}

function secondaryCalls(engine: Engine, request: CniRequest): NetworkCall[] {
  return executedBy(
    [...engine.records()].flatMap(({ attachments }) =>
      attachments.filter(({ spec }) => spec.network.namespace),
    ),
    request,
  );
}

export function collectPods(
  { engine, plugins, folder }: PodVerbParts,
  request: CniRequest,
): Promise<undefined> {
  const valid = validAttachments(request);
  const records = [...engine.records()];
  const garbage = records.filter(
    ({ origin, sandbox }) =>
      origin === 'added' && !valid.some(({ containerID }) => containerID === sandbox.id),
  );
  // A Pod that is older than Patchbay may have secondary interfaces that no list would name.
  const allKnown = valid.every(({ containerID }) => engine.record(containerID));
  const calls = [
    ...(folder.primary ? callsOf(folder.primary, request) : []),
    ...(allKnown ? secondaryCalls(engine, request) : []),
  ];
  return collect(engine, plugins, {
    garbage,
    calls,
    alsoValid: ({ name }) => (name === folder.primary?.name ? valid : []),
  });
}

export async function requireAvailable(
  plugins: PluginRunner,
  calls: readonly NetworkCall[],
): Promise<undefined> {
  try {
    await Promise.all(calls.map((call) => plugins.status(call)));
  } catch (error) {
    const limited = error instanceof PluginFault && error.cniCode === 51;
    throw new Fault(limited ? 'LimitedConnectivity' : 'NotAvailable', messageOf(error));
  }
}

/**
 * A failure makes the node NotReady, so only a network that every Pod needs can cause one.
 * The other networks in use are asked too, and their failures logged.
 */
export async function podStatus(
  parts: PodVerbParts & { readonly log: Log },
  request: CniRequest,
): Promise<undefined> {
  const { engine, plugins, folder, log } = parts;
  if (!folder.primary) throw new Fault('NotAvailable', noPrimaryNetwork().message);
  const defaults = [...engine.records()].flatMap(({ sandbox, attachments }) =>
    attachments
      .filter(({ spec }) => sandbox.defaultNetworks?.some((one) => sameNetwork(one, spec.selection)))
      .map(({ spec }) => spec.network.config.name),
  );
  const calls = secondaryCalls(engine, request);
  const isNeeded = ({ config }: NetworkCall): boolean => defaults.includes(config.name);
  for (const call of calls.filter((one) => !isNeeded(one))) {
    plugins
      .status(call)
      .catch((error: unknown) =>
        log.warn({ network: call.config.name, cause: messageOf(error) }, 'a network is not available'),
      );
  }
  return requireAvailable(plugins, [...callsOf(folder.primary, request), ...calls.filter(isNeeded)]);
}
