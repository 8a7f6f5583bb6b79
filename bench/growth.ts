// What one attachment costs as the node, the NADs and the pool grow tenfold.
import type { Cluster } from '../lab/cluster/cluster.ts';
import type { Namespace } from '../lab/cluster/namespace.ts';
import type { Pod } from '../lab/cluster/pod.ts';
import type { Worker } from '../lab/cluster/worker.ts';
import { createPods, runBareAgent, startAll } from './crowd.ts';
import { untilQuiet } from './processes.ts';
import { figure, progress, say } from './report.ts';
import { hostLocal, macvlan, timeAdds, withPatchbay } from './runtime.ts';
import { fill, simulateNodes } from './simulated-nodes.ts';
import { median, quantile, upTo } from './statistics.ts';

const ROUNDS = 30;
/** Several to an ADD, so that their cost stands out from the primary plugin's. */
const NETWORKS = 8;
const MOST = 1.5;
const RANGE = '198.19.0.0/18';

/**
 * The sizes cannot take turns, so each has a baseline of its own, taken between its samples: the reference macvlan
 * plugin, whose cost depends on none of them. The ADD of a Pod that asks for nothing is taken off.
 */
async function cost(worker: Worker, pod: Pod, plain: Pod, label: string): Promise<number> {
  const direct = [{ chain: [macvlan('baseline', hostLocal('198.18.9.0/24'))], ifName: 'net1' }];
  const work: number[] = [];
  const bare: number[] = [];
  const baseline: number[] = [];
  await untilQuiet();
  for (const round of upTo(ROUNDS)) {
    progress(`${label}: round ${round} of ${ROUNDS}`);
    work.push(await timeAdds(worker, pod, [withPatchbay(worker)], 1 + NETWORKS));
    bare.push(await timeAdds(worker, plain, [withPatchbay(worker)], 1));
    baseline.push(await timeAdds(worker, pod, direct, 1));
  }
  const each = (median(work) - median(bare)) / NETWORKS;
  const [one, tail, base] = [each, quantile(work, 0.95), median(baseline)].map((ms) => ms.toFixed(1));
  say(`      ${label}: median ${one} ms an attachment, p95 ${tail} ms an ADD; baseline: median ${base} ms`);
  return each / median(baseline);
}

async function addNads(ns: Namespace, from: number, to: number): Promise<void> {
  const names = upTo(to - from).map((at) => `spare${from + at}`);
  await Promise.all(names.map((name) => ns.nad(name, macvlan(name, hostLocal('198.18.10.0/24')))));
}

export async function benchGrowth(cluster: Cluster, node: string): Promise<void> {
  const worker = cluster.worker('w1');
  const ns = await cluster.createNamespace();
  await ns.nad('pool', macvlan('pool', { type: 'whereabouts', range: RANGE }));
  const start = await runBareAgent(cluster, worker, node);
  await start();
  const crowd = await createPods(ns, worker, 'growth', 100, 'pool');
  const [pod] = await createPods(
    ns,
    worker,
    'probe',
    1,
    upTo(NETWORKS)
      .map(() => 'pool')
      .join(','),
  );
  const [plain] = await createPods(ns, worker, 'plain', 1, '');
  if (!pod || !plain) return;
  using others = await simulateNodes(cluster, 100, RANGE);
  progress('filling the node, the NADs and the pool');
  await startAll(worker, crowd.slice(0, 10), 2);
  await addNads(ns, 1, 100);
  await fill(others, 990, 'even');
  const steps = {
    '10 to 100 sandboxes on the node': () => startAll(worker, crowd.slice(10), 2),
    '100 to 1,000 NADs': () => addNads(ns, 100, 1000),
    '1,000 to 10,000 claims in the pool': () => fill(others, 8910, 'even'),
  };
  await cost(worker, pod, plain, 'warm-up');
  let before = await cost(worker, pod, plain, 'usual sizes');
  for (const [name, grow] of Object.entries(steps)) {
    progress(name);
    await grow();
    const after = await cost(worker, pod, plain, 'then');
    figure(`Cost of an attachment, from ${name}`, after / before, '×', MOST);
    before = after;
  }
}
