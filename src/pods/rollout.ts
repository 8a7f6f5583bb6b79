import { createHash } from 'node:crypto';
import * as z from 'zod';
import type { Engine } from '../engine/engine.ts';
import { describeProblem } from '../engine/site.ts';
import type { KubeClient } from '../kube/client.ts';
import { LEASES } from '../kube/core.ts';
import type { Ref } from '../kube/resource.ts';
import { hasStatus } from '../kube/transport.ts';
import { type Network, qualifiedName } from '../model/attachment.ts';
import { backoff } from '../runtime/backoff.ts';
import { messageOf } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import { isOn, LIVE_UPDATE_ANNOTATION } from '../model/names.ts';
import type { SandboxRecord } from '../model/record.ts';
import { canonical } from '../model/equality.ts';
import type { Remark } from '../model/status.ts';
import { printable } from '../model/text.ts';
import { WorkQueue } from '../runtime/work-queue.ts';

export interface RolloutParts {
  readonly engine: Engine;
  readonly kube: KubeClient;
  readonly namespace: string;
  readonly nodeName: string;
  readonly onFailure: (record: Readonly<SandboxRecord>, message: string) => void;
  readonly log: Log;
  readonly signal: AbortSignal;
}

/** Nodes that may update a network's Pods at once, each one Pod at a time. */
const TURNS = 3;
/** A turn is renewed before each Pod, and outlasts a replug by plugins that all run into their limit. */
const TURN_MS = 180_000;
const HALTED_RECHECK_MS = 60_000;
const STATE_ANNOTATION = 'patchbay.dev/live-update-state';

const State = z.object({
  version: z.literal(1),
  network: z.string(),
  revision: z.string(),
  /** When each node's turn runs out. */
  turns: z.record(z.string(), z.number()),
  halted: z.string().optional(),
});
type State = z.infer<typeof State>;

const digest = (text: string): string => createHash('sha256').update(text).digest('hex').slice(0, 16);
const revisionOf = ({ config, resourceName }: Network): string => digest(canonical([config, resourceName]));

/**
 * Brings a NAD's edit to running Pods where the NAD asks for that. The nodes take turns through one Lease
 * for the network, which also carries the first failure to all of them.
 */
export class Rollout {
  readonly #parts: RolloutParts;
  readonly #queue: WorkQueue;
  readonly #halted = new Map<string, Pick<State, 'revision' | 'halted'>>();
  readonly #waits = new Map<string, number>();

  constructor(parts: RolloutParts) {
    const { engine, log, signal } = parts;
    this.#parts = parts;
    this.#queue = new WorkQueue({
      signal,
      work: (network) => this.#advance(network),
      onError: (network, error) =>
        log.warn({ network, cause: messageOf(error) }, 'a live update will be tried again'),
    });
    engine.onReconciled(({ record: { key } }) => {
      for (const network of this.#dueIn(key))
        if (!this.#haltOf(network)) this.#queue.add(qualifiedName(network));
    });
  }

  remarks({ key }: Readonly<SandboxRecord>): Remark[] {
    const halts = new Map(this.#dueIn(key).map((network) => [qualifiedName(network), this.#haltOf(network)]));
    return [...halts].flatMap(([network, cause]) =>
      cause
        ? [
            {
              reason: 'LiveUpdateHalted',
              message: `the live update of ${network} stopped at ${cause}`,
              ready: true,
            },
          ]
        : [],
    );
  }

  #dueIn(key: string): Network[] {
    const outdated = this.#parts.engine.outcome(key)?.outdated ?? [];
    return outdated
      .map(({ network }) => network)
      .filter(({ annotations }) => isOn(annotations[LIVE_UPDATE_ANNOTATION]));
  }

  #haltOf(network: Network): string | undefined {
    const known = this.#halted.get(qualifiedName(network));
    return known?.revision === revisionOf(network) ? known.halted : undefined;
  }

  #due(name: string): { record: Readonly<SandboxRecord>; network: Network }[] {
    return [...this.#parts.engine.records()].flatMap((record) => {
      const network = this.#dueIn(record.key).find((one) => qualifiedName(one) === name);
      return network ? [{ record, network }] : [];
    });
  }

  async #advance(name: string): Promise<void> {
    const { engine, nodeName, onFailure } = this.#parts;
    const [first] = this.#due(name);
    if (!first) return void this.#halted.delete(name);
    const { network } = first;
    const others = ({ turns }: State): State['turns'] =>
      Object.fromEntries(Object.entries(turns).filter(([node]) => node !== nodeName));
    const takeTurn = (state: State): State =>
      state.halted || Object.keys(others(state)).length >= TURNS
        ? state
        : { ...state, turns: { ...state.turns, [nodeName]: Date.now() + TURN_MS } };

    let state: State | undefined;
    let halted: string | undefined;
    for (const { record, network: wanted } of this.#due(name)) {
      if (revisionOf(wanted) !== revisionOf(network)) continue;
      state = await this.#update(network, takeTurn);
      if (state.halted || !(nodeName in state.turns)) break;
      const problem = await engine.refresh(record.key, name);
      if (!problem) continue;
      halted = printable(`${qualifiedName(record.sandbox.pod)} ${describeProblem(problem)}`);
      this.#halted.set(name, { revision: revisionOf(network), halted });
      onFailure(
        record,
        `${describeProblem(problem)}; the live update stops here, until the network is edited again`,
      );
      break;
    }
    if (state && nodeName in state.turns) {
      this.#waits.delete(name);
      state = await this.#update(network, (last) => ({
        ...last,
        turns: others(last),
        halted: last.halted ?? halted,
      }));
    }
    if (state) this.#halted.set(name, state);
    this.#rest(name, state?.halted !== undefined);
  }

  #rest(name: string, halted: boolean): void {
    const waiting = this.#due(name);
    if (waiting.length === 0) return;
    if (halted) for (const { record } of waiting) this.#parts.engine.report(record.key);
    const waits = (this.#waits.get(name) ?? 0) + 1;
    this.#waits.set(name, waits);
    this.#queue.addAfter(name, halted ? HALTED_RECHECK_MS : backoff(waits, 200, 10_000));
  }

  /** Applies `edit` to the network's shared state. The Lease exists only while it has something to say. */
  async #update(network: Network, edit: (state: State) => State): Promise<State> {
    const { kube, namespace } = this.#parts;
    const ref: Ref = { namespace, name: `patchbay-live-update-${digest(qualifiedName(network))}` };
    for (;;) {
      const lease = await kube.get(LEASES, ref);
      const text = lease?.metadata.annotations?.[STATE_ANNOTATION];
      const stored = State.safeParse(JSON.parse(text ?? '{}')).data;
      const revision = revisionOf(network);
      const turns = Object.fromEntries(
        Object.entries(stored?.turns ?? {}).filter(([, until]) => until > Date.now()),
      );
      const halted = stored?.revision === revision ? stored.halted : undefined;
      const state = edit({ version: 1, network: qualifiedName(network), revision, turns, halted });
      const annotations = { [STATE_ANNOTATION]: JSON.stringify(state) };
      const resourceVersion = lease?.metadata.resourceVersion;
      try {
        if (annotations[STATE_ANNOTATION] === text) return state;
        if (!state.halted && Object.keys(state.turns).length === 0)
          await kube.delete(LEASES, ref, { resourceVersion });
        else if (lease) await kube.patch(LEASES, ref, { metadata: { resourceVersion, annotations } });
        else await kube.create(LEASES, { metadata: { ...ref, annotations } });
        return state;
      } catch (error) {
        if (!hasStatus(error, 409) && !(lease && hasStatus(error, 404))) throw error;
      }
    }
  }
}
