// What must hold on every node that has a kubelet, whatever its runtime and cgroups.
import { expect } from 'vitest';
import type { Cluster } from '../../lab/cluster/cluster.ts';
import type { Namespace } from '../../lab/cluster/namespace.ts';
import type { Pod } from '../../lab/cluster/pod.ts';
import type { Shell } from '../../lab/cluster/shell.ts';
import { claimsOf, JOURNAL, pool, statusNames } from '../cluster/steps.ts';

export interface TestNode {
  readonly name: string;
  readonly shell: Shell;
  /** A link that macvlans can sit on. */
  readonly parent: string;
  readonly agent: { stop(): Promise<void>; start(): Promise<void> };
  networkOf(pod: Pod): Promise<Shell>;
}

/** The primary network's leases and links, and the journal's files. */
async function traces({ shell }: TestNode): Promise<string[]> {
  const files = await shell.attempt(['sh', '-c', `ls /var/lib/cni/networks/podnet ${JOURNAL}`]);
  const names = files.stdout.split('\n').filter((name) => /^10\.|\.json$/.test(name));
  return [...names, ...(await shell.linkNames()).filter((name) => name.startsWith('veth'))];
}

export async function expectPodLife(cluster: Cluster, ns: Namespace, node: TestNode): Promise<void> {
  await ns.nad('blue', { type: 'macvlan', master: node.parent, ipam: pool('192.0.2.0/24') });

  await node.agent.stop();
  const plain = await ns.startPod('plain', { node: node.name });
  const inPlain = await node.networkOf(plain);
  expect(await inPlain.linkNames()).toEqual(['eth0']);
  await node.agent.start();

  const wired = await ns.startPod('wired', { node: node.name, networks: 'blue' });
  const inWired = await node.networkOf(wired);
  expect(await inWired.linkNames()).toEqual(['eth0', 'net1']);
  const [primary] = await inWired.addresses('eth0');
  expect(await inPlain.ping(primary, { seconds: 10 })).toBe(true);

  await plain.setNetworks('blue');
  await expect.poll(() => statusNames(plain)).toEqual(['eth0', 'net1']);
  const [secondary] = await inWired.addresses('net1');
  expect(await inPlain.ping(secondary, { from: 'net1', seconds: 10 })).toBe(true);
  expect(await claimsOf(cluster, wired)).toHaveLength(1);

  // A lease, a link and a record for each Pod.
  expect(await traces(node)).toHaveLength(6);
  await Promise.all([plain.delete(), wired.delete()]);
  await expect.poll(() => traces(node), { interval: 500 }).toEqual([]);
  await expect
    .poll(() => Promise.all([claimsOf(cluster, plain), claimsOf(cluster, wired)]))
    .toEqual([[], []]);
}
