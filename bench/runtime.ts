// Calls CNI plugins on a worker as a container runtime would.
import type { Pod } from '../lab/cluster/pod.ts';
import type { Worker } from '../lab/cluster/worker.ts';

export interface Config {
  readonly type: string;
  readonly [key: string]: unknown;
}

export interface Call {
  readonly config: Config;
  readonly ifName: string;
}

export const named = (name: string, plugin: Config): Config => ({ cniVersion: '1.0.0', name, ...plugin });

export const hostLocal = (subnet: string) => ({ type: 'host-local', subnet });

export const macvlan = (name: string, ipam: object): Config =>
  named(name, { type: 'macvlan', master: 'sec0', ipam });

export const SHIM: Call = { config: named('patchbay', { type: 'patchbay' }), ifName: 'eth0' };

/** A line of bash. The sandbox's namespace has the sandbox's name. */
export function callLine(
  command: 'ADD' | 'DEL',
  sandbox: string,
  pod: Pod,
  { config, ifName }: Call,
): string {
  const args = `IgnoreUnknown=1;K8S_POD_NAMESPACE=${pod.namespace};K8S_POD_NAME=${pod.name};K8S_POD_UID=${pod.uid}`;
  const env = `CNI_COMMAND=${command} CNI_CONTAINERID=${sandbox} CNI_NETNS=/run/netns/${sandbox} CNI_IFNAME=${ifName}`;
  return `${env} CNI_PATH=/opt/cni/bin CNI_ARGS='${args}' /opt/cni/bin/${config.type} <<< '${JSON.stringify(config)}'`;
}

export const countAddresses = (sandbox: string): string =>
  `ip -n ${sandbox} -4 -o address show scope global | wc -l`;

/** The milliseconds that the ADDs take in a new namespace, which must then have this many addresses. */
export async function timeAdds(
  worker: Worker,
  pod: Pod,
  calls: readonly Call[],
  addresses: number,
): Promise<number> {
  const lines = (command: 'ADD' | 'DEL'): string =>
    calls.map((call) => `${callLine(command, 'bench', pod, call)} >> /run/bench.out`).join('\n');
  // The pause lets the last sample's teardown and status writes end.
  const script = `trap 'cat /run/bench.out >&2' ERR; : > /run/bench.out
    ip netns add bench; sleep 0.1; from=\${EPOCHREALTIME/./}
    ${lines('ADD')}
    echo $((\${EPOCHREALTIME/./} - from)) $(${countAddresses('bench')})
    ${lines('DEL')}
    ip netns del bench`;
  const [microseconds = 0, found] = (await worker.exec(['bash', '-ec', script])).split(' ').map(Number);
  if (found !== addresses)
    throw new Error(`${addresses} addresses were wanted, and the namespace had ${found}`);
  return microseconds / 1000;
}
