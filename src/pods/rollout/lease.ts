// The Lease through which nodes take turns in one network's live update, and tell each other of its first failure.
import { hash } from 'node:crypto';
import * as z from 'zod';
import type { KubeClient } from '../../kube/client.ts';
import { LEASES } from '../../kube/core.ts';
import type { Ref } from '../../kube/resource.ts';
import { hasStatus } from '../../kube/transport.ts';
import { type Clock, wallClockMs } from '../../runtime/clock.ts';

/** Nodes that may update a network's Pods at once, each one Pod at a time. */
const TURNS = 3;
/** A node renews its turn before each Pod. This is long enough for a replug in which each plugin hangs until killed. */
const TURN_MS = 180_000;
const STATE_ANNOTATION = 'patchbay.dev/live-update-state';

const State = z.object({
  version: z.literal(1),
  network: z.string(),
  revision: z.string(),
  generation: z.string().optional(),
  /** When each node's turn runs out. */
  turns: z.record(z.string(), z.number()),
  halted: z.string().optional(),
});
type State = z.infer<typeof State>;

/** One edit of a NAD: a digest of its config, and what tells it from an earlier edit that gave the same config. */
export type Edit = Pick<State, 'revision' | 'generation'>;

export const digest = (text: string): string => hash('sha256', text).slice(0, 16);

export interface RolloutLeaseDeps {
  readonly kube: Pick<KubeClient, 'get' | 'create' | 'patch' | 'delete'>;
  readonly namespace: string;
  readonly nodeName: string;
  readonly clock: Clock;
}

/** Each call returns why the edit's update is halted, if it is. A halt of any other edit is dropped. */
export class RolloutLease {
  readonly #network: string;
  readonly #deps: RolloutLeaseDeps;
  /** When each turn, as node and expiry, was first seen. */
  #seen = new Map<string, number>();

  constructor(network: string, deps: RolloutLeaseDeps) {
    this.#network = network;
    this.#deps = deps;
  }

  async takeTurn(edit: Edit): Promise<{ halted?: string; hasTurn: boolean }> {
    const { nodeName } = this.#deps;
    const { halted, turns } = await this.#update(edit, (state) => {
      const isFull = Object.keys(state.turns).filter((node) => node !== nodeName).length >= TURNS;
      return state.halted || isFull
        ? state
        : { ...state, turns: { ...state.turns, [nodeName]: wallClockMs() + TURN_MS } };
    });
    return { halted, hasTurn: nodeName in turns };
  }

  /** With a `failure`, it halts the update on all nodes. */
  async endTurn(edit: Edit, failure?: string): Promise<string | undefined> {
    const { halted } = await this.#update(edit, (state) => {
      const { [this.#deps.nodeName]: _own, ...turns } = state.turns;
      return { ...state, turns, halted: state.halted ?? failure };
    });
    return halted;
  }

  /** Another node's clock may be ahead, or this one's step back, so no turn counts for longer than TURN_MS here. */
  #liveTurns(turns: State['turns']): State['turns'] {
    const now = this.#deps.clock.now();
    const entries = Object.entries(turns);
    this.#seen = new Map(entries.map((turn) => [turn.join(), this.#seen.get(turn.join()) ?? now]));
    return Object.fromEntries(
      entries.filter(
        (turn) => turn[1] > wallClockMs() && now - (this.#seen.get(turn.join()) ?? now) < TURN_MS,
      ),
    );
  }

  /** The Lease exists only while it has a turn or a halt. */
  async #update({ revision, generation }: Edit, change: (state: State) => State): Promise<State> {
    const { kube, namespace } = this.#deps;
    const network = this.#network;
    const ref: Ref = { namespace, name: `patchbay-live-update-${digest(network)}` };
    for (;;) {
      const lease = await kube.get(LEASES, ref);
      const text = lease?.metadata.annotations?.[STATE_ANNOTATION];
      const stored = State.safeParse(JSON.parse(text ?? '{}')).data;
      const isSameEdit = stored?.revision === revision && (stored.generation ?? generation) === generation;
      const turns = this.#liveTurns(stored?.turns ?? {});
      const state = change({
        version: 1,
        network,
        revision,
        generation,
        turns,
        halted: isSameEdit ? stored.halted : undefined,
      });
      const annotations = { [STATE_ANNOTATION]: JSON.stringify(state) };
      const resourceVersion = lease?.metadata.resourceVersion;
      const isEmpty = !state.halted && Object.keys(state.turns).length === 0;
      if (annotations[STATE_ANNOTATION] === text || (isEmpty && !lease)) return state;
      try {
        if (isEmpty) await kube.delete(LEASES, ref, { resourceVersion });
        else if (lease) await kube.patch(LEASES, ref, { metadata: { resourceVersion, annotations } });
        else await kube.create(LEASES, { metadata: { ...ref, annotations } });
        return state;
      } catch (error) {
        if (!hasStatus(error, 409) && !(lease && hasStatus(error, 404))) throw error;
      }
    }
  }
}
