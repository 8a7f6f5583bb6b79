// GC and STATUS, which concern whole networks.
import * as z from 'zod';
import { executedBy } from '../cni/executed/providers.ts';
import { type NetworkCall, PluginFault } from '../cni/plugin-call.ts';
import type { PluginRunner, ValidAttachment } from '../cni/plugin-runner.ts';
import type { CniRequest } from '../cni/protocol.ts';
import type { Engine } from '../engine/engine.ts';
import { describeProblem } from '../engine/problem.ts';
import type { NetworkConfig } from '../model/attachment.ts';
import { canonical } from '../model/equality.ts';
import { Fault, messageOf } from '../model/fault.ts';
import { sameNetwork } from '../model/interface-names.ts';
import type { SandboxRecord } from '../model/record.ts';
import { parseOrFault } from '../model/schema.ts';
import type { Log } from '../runtime/log.ts';
import { networkNameOf } from './request.ts';

const Valid = z.array(z.object({ containerID: z.string(), ifname: z.string() })).nullish();

/** Go writes an empty list as null. With no list at all, nothing can be told to be garbage. */
export function validAttachments({ config }: CniRequest): ValidAttachment[] {
  const key = ['cni.dev/valid-attachments', 'cni.dev/attachments'].find((name) => name in config);
  if (key === undefined) throw new Fault('InvalidRequest', 'GC needs "cni.dev/valid-attachments"');
  return parseOrFault(Valid, config[key], 'InvalidRequest', key) ?? [];
}

function distinct<T>(values: readonly T[]): T[] {
  return [...new Map(values.map((value) => [canonical(value), value])).values()];
}

export class NetworkVerbs {
  readonly #engine: Engine;
  readonly #plugins: Pick<PluginRunner, 'gc' | 'status'>;
  readonly #log: Log;

  constructor(engine: Engine, plugins: Pick<PluginRunner, 'gc' | 'status'>, log: Log) {
    this.#engine = engine;
    this.#plugins = plugins;
    this.#log = log;
  }

  /** The runtime collects its own network's plugins. CRI-O also collects each other network of the folder, with an empty list. */
  async gcPods(request: CniRequest): Promise<undefined> {
    const valid = validAttachments(request);
    const ids = new Set(valid.map(({ containerID }) => containerID));
    const name = networkNameOf(request);
    const garbage = this.#engine
      .records()
      .filter(({ sandbox }) => sandbox.runtimeNetwork === name && !ids.has(sandbox.id));
    // A Pod that is older than Patchbay may have secondary interfaces that no list would name.
    const allKnown = valid.length > 0 && valid.every(({ containerID }) => this.#engine.record(containerID));
    return this.gc(garbage, allKnown ? this.#secondaryCalls(request) : []);
  }

  /**
   * Deletes the garbage, then gives each plugin the list for its own network. It goes on past failures.
   * `alsoValid` is what the calls' network has in use besides the journal's attachments.
   */
  async gc(
    garbage: readonly SandboxRecord[],
    calls: readonly NetworkCall[],
    alsoValid: readonly ValidAttachment[] = [],
  ): Promise<undefined> {
    const pending = await Promise.all(garbage.map(({ key }) => this.#engine.delete(key)));
    const failures = pending.flat().map(describeProblem);
    for (const call of calls) {
      const { config } = call;
      await this.#engine
        .withGcLock(config.name, () =>
          this.#plugins.gc(call, distinct([...alsoValid, ...this.#attachmentsOn(config)])),
        )
        .catch((error: unknown) => failures.push(messageOf(error)));
    }
    if (failures.length > 0) throw new Fault('PluginFailed', failures.join('; '));
  }

  /**
   * A failure makes the node NotReady, so only a network that every Pod needs can cause one.
   * The other networks in use are asked too, and their failures logged.
   */
  async podStatus(request: CniRequest): Promise<undefined> {
    const defaults = this.#engine
      .records()
      .flatMap(({ sandbox, attachments }) =>
        attachments
          .filter(({ spec }) => sandbox.defaultNetworks?.some((one) => sameNetwork(one, spec.selection)))
          .map(({ spec }) => spec.network.config.name),
      );
    const calls = this.#secondaryCalls(request);
    const isNeeded = ({ config }: NetworkCall): boolean => defaults.includes(config.name);
    for (const call of calls.filter((one) => !isNeeded(one))) {
      this.#plugins
        .status(call)
        .catch((error: unknown) =>
          this.#log.warn(
            { network: call.config.name, cause: messageOf(error) },
            'a network is not available',
          ),
        );
    }
    return this.status(calls.filter(isNeeded));
  }

  async status(calls: readonly NetworkCall[]): Promise<undefined> {
    try {
      await Promise.all(calls.map((call) => this.#plugins.status(call)));
    } catch (error) {
      const limited = error instanceof PluginFault && error.cniCode === 51;
      throw new Fault(limited ? 'LimitedConnectivity' : 'NotAvailable', messageOf(error));
    }
  }

  /** Each plugin that an attachment of a NAD executed, once. */
  #secondaryCalls({ pluginFolders: folders }: CniRequest): NetworkCall[] {
    const fromNads = this.#engine
      .records()
      .flatMap(({ attachments }) => attachments.filter(({ spec }) => spec.network.namespace));
    return distinct(fromNads.flatMap(executedBy)).map((call) => ({ ...call, folders }));
  }

  #attachmentsOn({ name }: NetworkConfig): ValidAttachment[] {
    return this.#engine
      .records()
      .flatMap(({ sandbox, attachments }) =>
        attachments
          .filter(({ spec }) => spec.network.config.name === name)
          .map(({ spec }) => ({ containerID: sandbox.id, ifname: spec.interface })),
      );
  }
}
