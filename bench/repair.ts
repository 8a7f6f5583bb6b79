// The time from a parent link's return to a macvlan's address in the Pod: by repair, and by `ip` commands.
import type { Background } from '../lab/cluster/background.ts';
import type { Pod } from '../lab/cluster/pod.ts';
import { startLab } from '../lab/cluster/start.ts';
import { until } from '../lab/process.ts';
import { quantile } from './statistics.ts';

const ROUNDS = 30;
const makeParent = (name: string): string => `ip link add ${name} up type veth peer name ${name}p`;

/** Runs the script on the node, and returns the milliseconds until the kernel reported the address. */
async function timeUntil(address: string, script: string, pod: Pod, monitor: Background): Promise<number> {
  monitor.stdout = '';
  const start = Number(await pod.worker.sh(`date +%s%3N; ${script}`));
  const added = new RegExp(`^\\[(\\S+)\\] \\d+: \\S+ +inet ${address}/`, 'm');
  return Date.parse(`${await until(address, () => added.exec(monitor.stdout)?.[1])}Z`) - start;
}

await using lab = await startLab({ label: 'bench-repair', workers: 1 });
const ns = await lab.cluster.createNamespace();
const worker = lab.cluster.worker('w1');
await worker.sh(makeParent('parent'));
await ns.nad('blue', {
  type: 'macvlan',
  master: 'parent',
  ipam: { type: 'whereabouts', range: '192.0.2.1-192.0.2.1/24' },
});
const pod = await ns.startPod('web', { networks: 'blue' });
await using monitor = pod.spawn(['ip', '-ts', '-4', 'monitor', 'address'], { env: { TZ: 'UTC' } });
const { netns } = pod.sandbox();
const byHand = `${makeParent('other')}; ip link add link other name hand up netns ${netns} type macvlan
  nsenter --net=${netns} ip address add 198.51.100.1/24 dev hand`;

const times: Record<'repair' | 'ip commands', number[]> = { repair: [], 'ip commands': [] };
for (let round = 0; round < ROUNDS; round++) {
  await worker.sh('ip link del parent');
  await until('the loss to show', async () => (await pod.condition())?.status === 'False');
  times.repair.push(await timeUntil('192.0.2.1', makeParent('parent'), pod, monitor));
  await until('the repair to show', async () => (await pod.condition())?.status === 'True');
  times['ip commands'].push(await timeUntil('198.51.100.1', byHand, pod, monitor));
  await worker.sh('ip link del other');
}
for (const [name, samples] of Object.entries(times)) {
  console.log(`${name}: median ${quantile(samples, 0.5)} ms, longest ${quantile(samples, 1)} ms`);
}
console.log(
  `ratio of the medians: ${(quantile(times.repair, 0.5) / quantile(times['ip commands'], 0.5)).toFixed(1)}`,
);
