// A whole CNI ADD, beside the reference plugins run directly one after another.
import { readdirSync } from 'node:fs';
import * as z from 'zod';
import type { Worker } from '../lab/cluster/worker.ts';
import { compare } from './report.ts';
import { type Config, hostLocal, macvlan, named, timeAdds } from './runtime.ts';
import type { Stack } from './stack.ts';
import { upTo } from './statistics.ts';

const ROUNDS = 40;
const CASES = [
  { count: 0, most: 1.15 },
  { count: 1, most: 1 },
  { count: 8, most: 0.4 },
];

const List = z.object({ name: z.string(), plugins: z.array(z.looseObject({ type: z.string() })) });

/** The plugins of the lab's own primary network. */
function primaryOf(worker: Worker): Config[] {
  const [file] = readdirSync(worker.path('/etc/cni/net.d')).filter((name) =>
    /^[1-9].*\.conflist$/.test(name),
  );
  const { name, plugins } = List.parse(JSON.parse(worker.readFile(`/etc/cni/net.d/${file}`)));
  return plugins.map((plugin) => named(name, plugin));
}

const network = (at: number): Config => macvlan(`local${at}`, hostLocal(`198.18.${at}.0/24`));

export async function benchAttach(stack: Stack): Promise<void> {
  const { cluster } = stack;
  const worker = cluster.worker('w1');
  await using ns = await cluster.createNamespace();
  for (const at of upTo(8)) await ns.nad(`local${at}`, network(at));
  const primary = { chain: primaryOf(worker), ifName: 'eth0' };
  const comparisons = CASES.map(async ({ count, most }) => {
    const pod = await ns.startPod(`with-${count}`, {
      networks: upTo(count).map((at) => ({ name: `local${at}` })),
    });
    const direct = [primary, ...upTo(count).map((at) => ({ chain: [network(at)], ifName: `net${at}` }))];
    return {
      name: `CNI ADD, primary + ${count}`,
      baseline: () => timeAdds(worker, pod, direct, count + 1),
      work: () => timeAdds(worker, pod, [stack.entry(worker, count > 0)], count + 1),
      most: most && stack.target(most),
    };
  });
  await compare(ROUNDS, await Promise.all(comparisons));
}
