// Seeded faults in bursts, with the checker after each burst. CHAOS_FAULTS sets their number, and
// CHAOS_SEED is a seed to replay, or `new`.
import { randomInt } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { useCluster, useNamespace } from '../../lab/fixture.ts';
import { createNetworks, inconsistencies, NETWORK_KINDS } from './consistency.ts';

const FAULTS = Number(process.env.CHAOS_FAULTS ?? 40);
const SEED = process.env.CHAOS_SEED === 'new' ? randomInt(2 ** 31) : Number(process.env.CHAOS_SEED ?? 7);
const BURST = 20;
const PODS = 6;
const WEIGHTS = { edit: 66, kill: 14, delete: 9, 'force-delete': 9, 'power cut': 1, 'API outage': 1 };

const cluster = useCluster();
const ns = useNamespace(cluster);

const entries = fc.uniqueArray(
  fc.record({
    name: fc.constantFrom(...Object.keys(NETWORK_KINDS)),
    interface: fc.constantFrom('a', 'b', 'c', 'd'),
    mac: fc.option(fc.nat(9), { freq: 2 }),
    ips: fc.boolean(),
  }),
  { maxLength: 4, selector: (entry) => entry.interface },
);
const fault = fc.record({
  kind: fc.oneof(
    ...Object.entries(WEIGHTS).map(([kind, weight]) => ({ weight, arbitrary: fc.constant(kind) })),
  ),
  slot: fc.nat(PODS - 1),
  entries,
  steered: fc.boolean(),
  turn: fc.nat(3),
});

function annotationOf({ slot, entries: chosen, steered, turn }) {
  const gate = steered && chosen.find(({ name }) => name === 'pooled');
  return chosen.map((entry, at) => ({
    ...entry,
    // Each Pod has four addresses outside the pool's bounds, which its interfaces trade.
    ips:
      entry.ips && entry.name === 'pooled' ? [`198.19.0.${200 + 4 * slot + ((at + turn) % 4)}`] : undefined,
    mac: entry.mac === null ? undefined : `02:00:00:0${slot}:0${entry.interface}:0${entry.mac}`,
    'default-route': entry === gate ? ['198.19.0.1'] : undefined,
  }));
}

test(
  `${FAULTS} faults from seed ${SEED} leave no leak, no duplicate and no disagreement`,
  { timeout: 300_000 + FAULTS * 5000 },
  async () => {
    if (![SEED, FAULTS].every(Number.isInteger))
      throw new Error('CHAOS_FAULTS must be a whole number, and CHAOS_SEED a whole number or `new`.');
    console.info(`To replay these faults: CHAOS_SEED=${SEED} CHAOS_FAULTS=${FAULTS} npm run chaos`);
    await createNetworks(ns);
    const workerOf = (slot) => cluster.workers[slot % cluster.workers.length];
    const create = (slot, networks) => ns.createPod(`pod-${slot}`, { node: workerOf(slot).name, networks });
    const pods = await Promise.all(Array.from({ length: PODS }, (_, slot) => create(slot, [])));
    const replace = (remove) => async (one) => {
      await remove(pods[one.slot]);
      pods[one.slot] = await create(one.slot, annotationOf(one));
    };
    const edit = (one) => pods[one.slot].setNetworks(annotationOf(one));
    // Each fault of a machine strikes right after an edit, while the agent works on it.
    const during = (strike) => (one) => edit(one).then(() => strike(workerOf(one.slot)));
    const inflict = {
      edit,
      delete: replace((pod) => pod.delete()),
      'force-delete': replace((pod) => pod.forceDelete()),
      kill: during((worker) => worker.agent.stop().then(() => worker.agent.start())),
      'power cut': during((worker) =>
        worker
          .powerCut()
          .then(() => worker.powerOn())
          .then(() => worker.agent.start()),
      ),
      'API outage': during(async (worker) => {
        await cluster.stopApiServer();
        await worker.agent.stop();
        await cluster.startApiServer();
        await worker.agent.start();
      }),
    };

    const faults = fc.sample(fc.noBias(fault), { seed: SEED, numRuns: FAULTS });
    // However short the run, it has each kind.
    Object.keys(WEIGHTS).forEach((kind, at) => (faults[(at * 5) % FAULTS].kind = kind));
    const problems = () => inconsistencies(cluster, ns).catch((error) => [error.message]);
    for (let first = 0; first < FAULTS; first += BURST) {
      const burst = faults.slice(first, first + BURST);
      // The workers suffer side by side. An outage comes last, since the other faults are made through the API.
      const outages = burst.filter(({ kind }) => kind === 'API outage');
      const inTurn = async (some) => {
        for (const one of some) await inflict[one.kind](one);
      };
      await Promise.all(
        cluster.workers.map((worker) =>
          inTurn(burst.filter((one) => workerOf(one.slot) === worker && !outages.includes(one))),
        ),
      );
      await inTurn(outages);
      const message = `seed ${SEED}, faults from ${first}: ${burst.map(({ kind, slot }) => `${kind} ${slot}`).join(', ')}`;
      await expect.poll(problems, { timeout: 120_000, interval: 250, message }).toEqual([]);
    }
    await ns.delete();
    await expect.poll(problems).toEqual([]);
    console.info(
      Object.keys(WEIGHTS)
        .map((kind) => `${kind}: ${faults.filter((one) => one.kind === kind).length}`)
        .join(', '),
    );
  },
);
