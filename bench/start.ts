// A whole CNI ADD through the shim, beside the reference plugins run directly one after another. The cases take turns.
import { readFileSync } from 'node:fs';
import type { Pod } from '../lab/cluster/pod.ts';
import { startLab } from '../lab/cluster/start.ts';
import { quantile } from './statistics.ts';

const ROUNDS = 25;
const COUNTS = [0, 1, 8];

interface Call {
  readonly config: { readonly type: string };
  readonly ifName: string;
}

const hostLocal = (subnet: string) => ({ type: 'host-local', subnet });
const named = (name: string, plugin: { type: string } & Record<string, unknown>) => ({
  cniVersion: '1.0.0',
  name,
  ...plugin,
});
const PRIMARY = named('first', {
  type: 'bridge',
  bridge: 'bench0',
  isDefaultGateway: true,
  ipam: hostLocal('198.18.0.0/24'),
});
const macvlan = (at: number) =>
  named(`net${at}`, { type: 'macvlan', master: 'sec0', ipam: hostLocal(`198.18.${at}.0/24`) });
const upTo = (count: number): number[] => Array.from({ length: count }, (_, at) => at + 1);

/** The milliseconds that the ADDs take in a new namespace, which must then have this many addresses. */
async function timeAdds(pod: Pod, calls: readonly Call[], addresses: number): Promise<number> {
  const lines = (command: string): string =>
    calls
      .map(
        ({ config, ifName }) =>
          `CNI_COMMAND=${command} CNI_IFNAME=${ifName} /opt/cni/bin/${config.type} <<< '${JSON.stringify(config)}' > /dev/null`,
      )
      .join('\n');
  const script = `ip netns add bench; from=\${EPOCHREALTIME/./}
    ${lines('ADD')}
    echo $((\${EPOCHREALTIME/./} - from)) $(ip -n bench -4 -o address show scope global | wc -l)
    ${lines('DEL')}
    ip netns del bench`;
  const CNI_ARGS = `IgnoreUnknown=1;K8S_POD_NAMESPACE=${pod.namespace};K8S_POD_NAME=${pod.name};K8S_POD_UID=${pod.uid}`;
  const env = { CNI_CONTAINERID: 'bench', CNI_NETNS: '/run/netns/bench', CNI_PATH: '/opt/cni/bin', CNI_ARGS };
  const [microseconds = 0, found] = (await pod.worker.exec(['bash', '-ec', script], { env }))
    .split(' ')
    .map(Number);
  if (found !== addresses)
    throw new Error(`${addresses} addresses were wanted, and the namespace had ${found}`);
  return microseconds / 1000;
}

await using lab = await startLab({ label: 'bench-start', workers: 1 });
const [ns, worker] = [await lab.cluster.createNamespace(), lab.cluster.worker('w1')];
worker.writeFile('/etc/cni/net.d/01-first.conf', JSON.stringify(PRIMARY));
for (const at of upTo(Math.max(...COUNTS))) await ns.nad(`net${at}`, macvlan(at));
const cases = await Promise.all(
  COUNTS.map(async (count) => {
    const pod = await ns.startPod(`with-${count}`, {
      networks: upTo(count).map((at) => ({ name: `net${at}` })),
    });
    const samples: { direct: number; shim: number }[] = [];
    return { count, pod, samples };
  }),
);
for (let round = 0; round < ROUNDS; round++) {
  for (const { count, pod, samples } of cases) {
    const plugins = [
      { config: PRIMARY, ifName: 'eth0' },
      ...upTo(count).map((at) => ({ config: macvlan(at), ifName: `net${at}` })),
    ];
    const direct = await timeAdds(pod, plugins, count + 1);
    samples.push({
      direct,
      shim: await timeAdds(
        pod,
        [{ config: named('patchbay', { type: 'patchbay' }), ifName: 'eth0' }],
        count + 1,
      ),
    });
  }
}
for (const { count, samples } of cases) {
  const [direct = 0, shim = 0] = (['direct', 'shim'] as const).map((way) =>
    quantile(
      samples.map((sample) => sample[way]),
      0.5,
    ),
  );
  console.log(
    `primary + ${count}: directly ${direct.toFixed(1)} ms, Patchbay ${shim.toFixed(1)} ms, ratio ${(shim / direct).toFixed(2)}`,
  );
}
console.log(`the agent's ${/VmRSS.*/.exec(readFileSync(`/proc/${worker.agent.pid}/status`, 'utf8'))?.[0]}`);
