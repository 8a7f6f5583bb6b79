// Which ports this cluster may delete. A copy that was restored from its etcd has the same `device_owner` and the same
// UIDs, so nothing in the API tells the two apart. What a leader did itself does, and so do the machines that are its nodes.
import * as z from 'zod';
import { NODES } from '../../../kube/core.ts';
import { Condition, Metadata, type Resource } from '../../../kube/resource.ts';
import type { Clock } from '../../../runtime/clock.ts';

const Machine = z.object({
  metadata: Metadata,
  status: z
    .object({
      conditions: z.array(Condition).optional(),
      nodeInfo: z.object({ systemUUID: z.string().optional() }).optional(),
    })
    .optional(),
});
/** A Node, with the field that tells its machine from another of the same name. */
export type Machine = Readonly<z.infer<typeof Machine>>;
export const MACHINES: Resource<Machine> = { ...NODES, schema: Machine };

export const machineIdOf = (node: Machine): string | undefined =>
  node.status?.nodeInfo?.systemUUID || undefined;

/** Whether the machine that used a port reports to this cluster. In a copy it is silent, gone or replaced. */
export function reportsHere(node: Machine | undefined, machineId: string | undefined): boolean {
  if (!node || (machineId !== undefined && machineId !== machineIdOf(node))) return false;
  return !node.status?.conditions?.some(({ type, status }) => type === 'Ready' && status === 'Unknown');
}

/** Far longer than a create that timed out can take to succeed after all. */
const REMEMBERED_MS = 3_600_000;

/** The NeutronPorts for which this leader has asked Neutron for a port. */
export class CreatedPorts {
  readonly #clock: Pick<Clock, 'now'>;
  /** When each was last known to exist, by its UID. */
  readonly #seenAt = new Map<string, number>();

  constructor(clock: Pick<Clock, 'now'>) {
    this.#clock = clock;
  }

  add(uid: string): void {
    this.#seenAt.set(uid, this.#clock.now());
  }

  has(uid: string): boolean {
    return this.#seenAt.has(uid);
  }

  /** Forgets those that have long had neither an object nor a port. */
  prune(existing: ReadonlySet<string>): void {
    for (const [uid, seenAt] of this.#seenAt) {
      if (existing.has(uid)) this.add(uid);
      else if (this.#clock.now() - seenAt > REMEMBERED_MS) this.#seenAt.delete(uid);
    }
  }
}
