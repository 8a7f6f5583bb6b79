// iperf3 between two Pods, through the overlay and through a WireGuard and VXLAN link made by hand.
// The two take turns in short rounds, so that other work on the machine weighs on both alike.
import { cpus, loadavg } from 'node:os';
import type { V1Pod } from '@kubernetes/client-node';
import type { Cluster } from '../lab/cluster/cluster.ts';
import type { Pod } from '../lab/cluster/pod.ts';
import { trustJson } from '../lab/cluster/shell.ts';
import { startLab } from '../lab/cluster/start.ts';
import type { Worker } from '../lab/cluster/worker.ts';
import { until } from '../lab/process.ts';
import { ensurePrograms } from '../lab/setup/debian.ts';
import { quantile } from './statistics.ts';

const ROUNDS = Number(process.env['ROUNDS'] ?? 20);
const TARGET = 0.9;
const SERVER = { overlay: '10.200.0.2', handMade: '10.203.0.2' };

/** The same kind of WireGuard as the overlay's. wireguard-go runs in the same container, for the same share of CPU. */
async function addWireGuard(cluster: Cluster, worker: Worker): Promise<string> {
  if ((await worker.attempt(['ip', 'link', 'add', 'hand', 'type', 'wireguard'])).code !== 0) {
    const [launcher] = await cluster.api.list<V1Pod>('Pod', {
      labelSelector: 'app.kubernetes.io/name=patchbay-wireguard-go',
      fieldSelector: `spec.nodeName=${worker.name}`,
    });
    const start = ['env', '-u', 'WG_PROCESS_FOREGROUND', 'wireguard-go', 'hand'];
    await cluster.kubectl('exec', '-n', 'patchbay-system', launcher?.metadata?.name ?? '', '--', ...start);
    await worker.sh('ln -s /run/patchbay/overlay/wireguard-go /run/wireguard');
  }
  const key = await worker.sh(
    'wg genkey > /run/key; wg set hand listen-port 51820 private-key /run/key; wg pubkey < /run/key',
  );
  return key.trim();
}

/** The plain way: in the node's own namespace, over IPv4, with the largest MTU that fits and no firewall on the bridge. */
async function linkByHand(pod: Pod, number: number, peer: { key: string; address: string }): Promise<void> {
  const far = `10.99.0.${3 - number}`;
  await pod.worker.sh(`
    wg set hand peer ${peer.key} endpoint ${peer.address}:51820 allowed-ips ${far}
    ip link set hand up mtu 1440
    ip address add 10.99.0.${number}/24 dev hand
    [ ! -d /proc/sys/net/bridge ] || echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables
    ip link add hand-br up type bridge
    ip link add hand-vx up mtu 1390 master hand-br type vxlan id 1 dstport 4789 remote ${far}
    ip link add hand-port up mtu 1390 master hand-br type veth peer name hand0 mtu 1390 netns ${pod.sandbox().netns}`);
  await pod.sh(`ip link set hand0 up; ip address add 10.203.0.${number}/24 dev hand0`);
}

async function megabits(client: Pod, address: string): Promise<number> {
  const report = await until('iperf3 to run', () => client.exec(['iperf3', '-J', '-t1', '-c', address]));
  return (
    trustJson<{ end: { sum_received: { bits_per_second: number } } }>(report).end.sum_received
      .bits_per_second / 1e6
  );
}

async function measure(cluster: Cluster): Promise<{ overlay: number; handMade: number }[]> {
  const ns = await cluster.createNamespace();
  await ns.applyExample('overlay.yaml');
  const start = (n: number) =>
    ns.startPod(`p${n}`, { node: `w${n}`, networks: [{ name: 'private', ips: [`10.200.0.${n}`] }] });
  const [client, server] = await Promise.all([start(1), start(2)]);
  const end = async ({ worker }: Pod) => ({
    key: await addWireGuard(cluster, worker),
    address: worker.address,
  });
  const [near, far] = await Promise.all([end(client), end(server)]);
  await Promise.all([linkByHand(client, 1, far), linkByHand(server, 2, near)]);
  for (const address of Object.values(SERVER))
    await until(`an answer from ${address}`, () => client.ping(address));

  await using iperf = server.spawn(['iperf3', '--server', '--forceflush']);
  await iperf.printed('listening');
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    const rates = { overlay: 0, handMade: 0 };
    const order = round % 2 ? (['overlay', 'handMade'] as const) : (['handMade', 'overlay'] as const);
    for (const path of order) rates[path] = await megabits(client, SERVER[path]);
    rounds.push(rates);
  }
  return rounds;
}

await ensurePrograms({ iperf3: 'iperf3', wg: 'wireguard-tools' });
const lab = await startLab({ label: 'bench-overlay', workers: 2 });
const rounds = await measure(lab.cluster).finally(() => lab.stop());
const ratios = rounds.map(({ overlay, handMade }) => overlay / handMade);
const [low, ratio = 0, high] = [0.25, 0.5, 0.75].map((share) => quantile(ratios, share));
console.log(
  `${cpus().length} x ${cpus()[0]?.model}, load ${loadavg()[0]?.toFixed(1)}; medians of ${ROUNDS} rounds of 1 s`,
);
for (const path of ['overlay', 'handMade'] as const) {
  const rates = rounds.map((round) => round[path]);
  console.log(`${path.padEnd(9)} ${quantile(rates, 0.5).toFixed(0)} Mbit/s`);
}
console.log(
  `ratio     ${ratio.toFixed(2)} (quartiles ${low?.toFixed(2)} and ${high?.toFixed(2)}; the target is ${TARGET})`,
);
process.exitCode = ratio >= TARGET ? 0 : 1;
