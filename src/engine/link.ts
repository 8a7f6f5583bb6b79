// Makes and changes one attachment's link, through its driver, its address source and its steps.
import type { AttachmentSpec, PluginConfig } from '../model/attachment.ts';
import { type DeviceFiles, mergeDeviceInfo } from '../model/device-files.ts';
import { same } from '../model/equality.ts';
import { messageOf } from '../model/fault.ts';
import { normalized, valueOfKey } from '../model/go-json.ts';
import { Dns, EMPTY_LEASE, type Lease } from '../model/lease.ts';
import type { Link } from '../model/link.ts';
import { memoized } from '../model/memo.ts';
import { bondedInterfaces, hasBareRequest } from '../model/network.ts';
import type { AddressChange, PodNetns } from '../model/pod-netns.ts';
import { linkResult, type Result } from '../model/result.ts';
import { addressingOf } from './addressing.ts';
import { admitClaimed } from './admit.ts';
import { isQuiet, keptConflicts, settledOf, standingOnNewLink } from './conflicts.ts';
import { describeDevice, prepareDevice } from './devices.ts';
import { COMMITTED } from './phases.ts';
import type { SandboxIndex } from './sandbox-index.ts';
import type { SandboxState } from './sandbox-state.ts';
import {
  AFTER_LINK,
  applyStep,
  callStep,
  keep,
  placed,
  removeStep,
  type StepContext,
  warnerFor,
} from './steps.ts';
import type { AssignedStep, Chain, Providers } from './providers.ts';
import { unplug } from './unplug.ts';

/** A guest that runs elsewhere uses its addresses there, whichever source gave them. */
export function leaseFor({ selection }: AttachmentSpec, lease: Lease): Lease {
  return selection.guest?.elsewhere ? { ...lease, quiet: true } : lease;
}

const dnsOf = memoized(
  (plugin: PluginConfig) => Dns.safeParse(normalized(Dns, valueOfKey(plugin, 'dns'))).data,
);

/** It has the `dns` of the config, as the reference plugins' results do. */
function resultOf(chain: Chain, link: Link): Result {
  const result = linkResult(
    chain.attachment.interface,
    chain.attachment.sandbox.netns,
    link,
    addressingOf(chain),
  );
  const dns = dnsOf(chain.linkJob.plugin);
  return dns && Object.keys(dns).length > 0 ? { ...result, dns } : result;
}

function servesBareRequest({ attachment, addresses }: Chain): boolean {
  return addresses !== undefined && hasBareRequest(attachment);
}

/** A plugin's result, with the addresses that were put on its link afterwards. */
export function withLeasedIps(result: Result, { attachment, linkJob }: Chain): Result {
  const at = result.interfaces.findIndex(({ name, sandbox }) => sandbox && name === attachment.interface);
  return {
    ...result,
    ips: linkJob.lease.ips.map(({ address, gateway }) => ({
      address,
      gateway,
      interface: at < 0 ? undefined : at,
    })),
  };
}

export function hasExecutedMembers({ driver, steps }: Chain): boolean {
  return [driver, ...steps.map(({ step }) => step)].some(({ replugCause }) => replugCause);
}

function mayRunPlugin(chain: Chain): boolean {
  return hasExecutedMembers(chain) || chain.addresses?.source.replugCause !== undefined;
}

function movesRoutes({ before, after }: AddressChange): boolean {
  return !same([before.ips, before.routes], [after.ips, after.routes]);
}

export class Links {
  readonly #providers: Providers;
  readonly #podNetns: PodNetns;
  readonly #deviceFiles: DeviceFiles;
  readonly #index: SandboxIndex;

  constructor(providers: Providers, podNetns: PodNetns, deviceFiles: DeviceFiles, index: SandboxIndex) {
    this.#providers = providers;
    this.#podNetns = podNetns;
    this.#deviceFiles = deviceFiles;
    this.#index = index;
  }

  chainOf(sandbox: SandboxState, id: number): Chain {
    const record = sandbox.writer.get(id);
    const chain = this.#providers.chainOf(sandbox.attachmentOf(record.spec), record);
    const dip = sandbox.mtuDips.get(id);
    return dip ? { ...chain, linkJob: { ...chain.linkJob, lowestMtuBelow: dip.mtu } } : chain;
  }

  /**
   * Makes the link with its addresses, and applies all steps but the `last`. After a failure, call `unplug`.
   * The link stays down until `claimed` resolves.
   */
  async plug(
    sandbox: SandboxState,
    id: number,
    { live, claimed }: { readonly live: boolean; readonly claimed?: Promise<void> },
  ): Promise<void> {
    // A new link gets all of its addresses, and those that were withdrawn from the last one are probed again.
    const record = sandbox.writer.get(id);
    if (record.conflicts) sandbox.writer.update(id, { conflicts: keptConflicts(record) });
    const chain = this.chainOf(sandbox, id);
    const startedStages: string[] = [];
    const applySteps = async (at: AssignedStep['at'], link?: Link): Promise<void> => {
      for (const step of placed(chain, at).filter(({ stage }) => !startedStages.includes(stage))) {
        startedStages.push(step.stage);
        await applyStep(sandbox, id, step, link ? { live, link } : { live });
      }
    };
    const beforeUp = async (index: number): Promise<void> => {
      const link = { index, hostInterfaces: [], dependsOn: [] };
      for (const step of chain.steps) await callStep(sandbox, id, step, 'beforeUp', { live, link });
      await applySteps('before-up', link);
    };
    try {
      await prepareDevice(sandbox, id, chain, this.#index, this.#deviceFiles);
      await applySteps('before-link');
      startedStages.push('link');
      const { driver, linkJob } = this.chainOf(sandbox, id);
      const former = linkJob.former?.link;
      const warn = warnerFor(sandbox, chain.attachment);
      const job = { ...linkJob, live, mac: linkJob.mac ?? former?.mac, beforeUp, claimed, warn };
      const { result, ...link } = await sandbox.call('create', chain.attachment, () =>
        driver.create(job, former),
      );
      sandbox.writer.update(id, { link, result });
      // A plugin's link is up when it returns, so its driver never calls `beforeUp`.
      await applySteps('before-up');
      await applySteps('before-addresses');
      startedStages.push('addresses');
      const setsAddresses =
        !result || (result.ips.length === 0 && link.index !== undefined && servesBareRequest(chain));
      if (setsAddresses) await this.#address(sandbox, id, { link, result }, live);
      await applySteps('after-addresses');
      startedStages.push('device-info');
      await describeDevice(sandbox, id, this.#deviceFiles, mayRunPlugin(chain));
      this.#markTentative(sandbox, id);
      // Only now is the MAC final, since a step may have changed it after a plugin announced its own addresses.
      const isChained = !chain.attachment.primary && chain.steps.some(({ plugin }) => plugin);
      if (setsAddresses || isChained) this.announce(sandbox, id);
    } catch (error) {
      sandbox.writer.update(id, { startedStages });
      throw error;
    }
  }

  /** The bond's plugin took its members at its ADD, and never sees a link that is made again. */
  async rejoinBond(sandbox: SandboxState, id: number): Promise<void> {
    const { spec, link: { index } = {} } = sandbox.writer.get(id);
    const bond = sandbox.writer
      .inPhase('attached')
      .find((other) => bondedInterfaces(other.spec.network.config).includes(spec.interface))?.link?.index;
    if (index !== undefined && bond !== undefined)
      await sandbox.call('join bond', spec, () => this.#podNetns.joinBond(sandbox.netns, index, bond));
  }

  /** For a link that is up again after it went down with its parent. */
  async reapplyRouteSteps(sandbox: SandboxState, id: number): Promise<void> {
    for (const step of this.chainOf(sandbox, id).steps)
      if (step.step.yieldRoutes) await applyStep(sandbox, id, step, { live: true, wasDown: true });
  }

  async applyLastSteps(sandbox: SandboxState, id: number, context: StepContext): Promise<void> {
    for (const step of placed(this.chainOf(sandbox, id), 'last')) await applyStep(sandbox, id, step, context);
  }

  /**
   * Has the driver turn the link and addresses of `from` into those of `to`, which share that link. With the two
   * swapped it undoes that from any point, and with the two the same it repairs the link's host side.
   */
  async update(sandbox: SandboxState, fromId: number, toId: number): Promise<void> {
    const before = this.chainOf(sandbox, fromId);
    const after = this.chainOf(sandbox, toId);
    const { spec, link: shared } = sandbox.writer.get(toId);
    if (!shared) return;
    const link = await sandbox.call('update', spec, () =>
      after.driver.update(before.linkJob, { ...after.linkJob, warn: warnerFor(sandbox, spec) }, shared),
    );
    sandbox.writer.update(toId, {
      link: { ...link, deviceInfo: mergeDeviceInfo(spec.device?.info, link.deviceInfo) },
    });
    const change = { before: addressingOf(before), after: addressingOf(after), live: true };
    if (fromId !== toId) {
      await this.#yieldRoutes(sandbox, fromId, change);
      await this.configure(sandbox, toId, change);
    }
    // The rest of a chain may have added to the result, and is not applied again.
    if (!after.steps.some(({ step }) => step.replugCause)) {
      const { result } = sandbox.writer.get(fromId);
      const isRouted = result && !movesRoutes(change) && before.steps.some(({ step }) => step.yieldRoutes);
      const routed = isRouted && { ips: result.ips, routes: result.routes };
      sandbox.writer.update(toId, { result: { ...resultOf(after, link), ...routed } });
    }
    if (sandbox.writer.get(toId).phase === 'changing') this.#markTentative(sandbox, toId);
    this.announce(sandbox, toId);
  }

  /** Applies the steps of `to` on the link that it shares with `from`, each from the state that it has there. */
  async updateSteps(
    sandbox: SandboxState,
    fromId: number,
    toId: number,
    staying?: readonly number[],
  ): Promise<void> {
    const { writer } = sandbox;
    const mac = writer.get(toId).link?.mac;
    // The steps that stay may need what a member that goes gives back, such as the route to a gateway.
    await this.#dropSteps(sandbox, fromId, toId, staying, ({ plugin }) => plugin !== undefined);
    const steps = placed(this.chainOf(sandbox, toId), ...AFTER_LINK).filter(({ step }) => !step.replugCause);
    for (const step of steps) {
      const state = writer.get(fromId).stepStates?.[step.stage];
      if (state) writer.update(toId, { stepStates: { ...writer.get(toId).stepStates, [step.stage]: state } });
      await applyStep(sandbox, toId, step, { live: true, staying });
    }
    if (writer.get(toId).link?.mac !== mac) this.announce(sandbox, toId);
  }

  /** After `updateSteps`: removes the other steps of `from` that `to`, on the same link, does not have. */
  dropSteps(sandbox: SandboxState, fromId: number, toId: number, staying?: readonly number[]): Promise<void> {
    return this.#dropSteps(sandbox, fromId, toId, staying, ({ plugin }) => plugin === undefined);
  }

  async #dropSteps(
    sandbox: SandboxState,
    fromId: number,
    toId: number,
    staying: readonly number[] | undefined,
    isDue: (step: AssignedStep) => boolean,
  ): Promise<void> {
    const kept = this.chainOf(sandbox, toId).steps.map(({ stage }) => stage);
    for (const step of placed(this.chainOf(sandbox, fromId), ...AFTER_LINK)
      .filter(isDue)
      .toReversed()) {
      if (kept.includes(step.stage) || step.step.replugCause) continue;
      const { link, result } = sandbox.writer.get(toId);
      const left = await removeStep(sandbox, fromId, step, { live: true, staying, link, result });
      keep(sandbox, toId, step.stage, left);
      // A rollback applies the step afresh, to the result as it is without it.
      keep(sandbox, fromId, step.stage, { result: left.result });
    }
  }

  async #yieldRoutes(sandbox: SandboxState, id: number, change: AddressChange): Promise<void> {
    const { steps } = this.chainOf(sandbox, id);
    if (!steps.some(({ step }) => step.yieldRoutes) || !movesRoutes(change)) return;
    for (const step of steps.toReversed()) await callStep(sandbox, id, step, 'yieldRoutes');
  }

  /** On a link that has its steps, those that follow addresses must be applied again afterwards. */
  async configure(sandbox: SandboxState, id: number, change: AddressChange): Promise<void> {
    await this.#yieldRoutes(sandbox, id, change);
    const { spec, link } = sandbox.writer.get(id);
    const index = link?.index;
    if (index !== undefined)
      await sandbox.call('configure', spec, () => this.#podNetns.configure(sandbox.netns, index, change));
  }

  async unplug(sandbox: SandboxState, id: number): Promise<void> {
    return unplug(sandbox, id, this.chainOf(sandbox, id), this.#deviceFiles);
  }

  /** For a source that `needsLink`. Only a link that replaces none, and that no plugin works on, can wait for addresses. */
  async claimThroughLink(sandbox: SandboxState, id: number): Promise<void> {
    const chain = this.chainOf(sandbox, id);
    const { addresses, attachment } = chain;
    if (!addresses?.source.needsLink) return;
    const live = sandbox.hasStarted;
    const replaces = sandbox
      .secondary()
      .some((one) => one.id !== id && one.spec.interface === attachment.interface);
    const mayLapse = live && !replaces && !hasExecutedMembers(chain);
    const interruption = sandbox.retries.interruption({ isHarmless: live && !replaces });
    const job = { ...addresses.job, live, mayLapse, interruption };
    const lease = await sandbox.call('claim', attachment, () => addresses.source.claim(job, []));
    const { phase, lease: held } = sandbox.writer.get(id);
    // A repair that outlasts its lease may get another address.
    const fresh = lease.ips.filter(({ address }) => !held?.ips.some((one) => one.address === address));
    if (addresses.source.current && phase !== 'adding')
      await this.#providers.admitAddresses(attachment, fresh);
    sandbox.writer.update(id, { lease: leaseFor(attachment, lease), superseded: undefined });
    if (addresses.source.current && phase === 'adding')
      await admitClaimed(this.#providers, this.chainOf(sandbox, id));
  }

  /** Throws where a guard refuses these addresses. */
  admit({ attachment }: Chain, { ips }: Lease): Promise<void> {
    return this.#providers.admitAddresses(attachment, ips);
  }

  async #address(
    sandbox: SandboxState,
    id: number,
    { link, result }: { readonly link: Link; readonly result?: Result },
    live: boolean,
  ): Promise<void> {
    await this.claimThroughLink(sandbox, id);
    const chain = this.chainOf(sandbox, id);
    await this.configure(sandbox, id, { before: EMPTY_LEASE, after: addressingOf(chain), live });
    sandbox.writer.update(id, { result: result ? withLeasedIps(result, chain) : resultOf(chain, link) });
  }

  #markTentative({ writer }: SandboxState, id: number): void {
    writer.update(id, standingOnNewLink(writer.get(id), writer.inPhase(...COMMITTED)));
  }

  /** Tells the neighbours, without holding up the caller. A tentative address waits for its probe to do that. */
  announce(sandbox: SandboxState, id: number): void {
    const record = sandbox.writer.get(id);
    const { link, conflicts = [] } = record;
    const addresses = settledOf({ ...record, former: undefined }).filter(
      (address) => !conflicts.some((one) => one.address === address),
    );
    if (link?.index === undefined || isQuiet(record) || addresses.length === 0) return;
    this.#podNetns.announce(sandbox.netns, link.index, addresses).catch((error: unknown) => {
      sandbox.log.debug({ cause: messageOf(error) }, 'could not announce an address');
    });
  }
}
