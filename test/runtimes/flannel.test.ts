import { expect, onTestFinished, test } from 'vitest';
import { podRangeOf } from '../../lab/cluster/layout.ts';
import { OWN_CONFIG } from '../../lab/cni-chain.ts';
import { testNamespace, useCluster } from '../../lab/fixture.ts';
import { claimsOf, journalOf, leasesOf, macvlan, pool, statusNames } from '../cluster/steps.ts';
import { FLANNEL_CONFIG, FLANNEL_FOLDER, installFlannel } from './flannel.ts';

const cluster = useCluster();
const { workers } = cluster;

const LAB_CONFIG = '/etc/cni/net.d/10-podnet.conflist';

/** Leaves the worker as on a new cluster: no config, no routes to other workers' Pods, and an agent that waits. */
async function removePrimary(worker) {
  const config = worker.readFile(LAB_CONFIG);
  const others = workers.filter((other) => other !== worker);
  onTestFinished(async () => {
    worker.remove(FLANNEL_CONFIG);
    worker.writeFile(LAB_CONFIG, config);
    await worker.attempt(['ip', 'link', 'delete', 'flannel.1']);
    for (const { name, address } of others)
      await worker.ip('route', 'replace', podRangeOf(name), 'via', address);
  });
  worker.remove(LAB_CONFIG);
  for (const { name } of others) await worker.ip('route', 'delete', podRangeOf(name));
  await expect.poll(() => worker.exists(OWN_CONFIG)).toBe(false);
  await worker.agent.kill();
  await worker.agent.ready();
}

test.skipIf(!FLANNEL_FOLDER)('Pods run over a Flannel that is installed after Patchbay', async () => {
  await Promise.all(workers.map(removePrimary));
  const system = await testNamespace(cluster);
  const ns = await testNamespace(cluster);
  await ns.nad('blue', macvlan(pool('192.0.2.0/24')));
  const wired = await ns.createPod('wired', { node: 'w1', networks: 'blue' });

  await installFlannel(cluster, system, FLANNEL_FOLDER);
  for (const worker of workers) {
    await expect
      .poll(() => JSON.parse(worker.readFile(OWN_CONFIG)))
      .toMatchObject({
        name: 'cbr0',
        plugins: [{ type: 'flannel' }, { type: 'portmap' }, { type: 'patchbay' }],
      });
  }
  await wired.running();
  await expect.poll(() => statusNames(wired)).toEqual(['eth0', 'net1']);

  const w2 = cluster.worker('w2');
  await w2.agent.stop();
  const server = { command: ['httpd', '-f', '-h', '/etc'], ports: [{ containerPort: 80, hostPort: 8080 }] };
  const plain = await ns.startPod('plain', { node: 'w2', container: server });
  const [primary] = await plain.addresses('eth0');
  expect(await wired.worker.ip('route', 'get', primary.split('/')[0])).toMatchObject([{ dev: 'flannel.1' }]);
  expect(await wired.ping(primary, { from: 'eth0', seconds: 10 })).toBe(true);
  const throughHostPort = ['busybox', 'wget', '-qO-', `http://${w2.address}:8080/passwd`];
  await expect.poll(() => wired.worker.exec(throughHostPort)).toContain('root');

  await w2.agent.start();
  await plain.setNetworks('blue');
  await expect.poll(() => statusNames(plain)).toEqual(['eth0', 'net1']);
  const [secondary] = await plain.addresses('net1');
  expect(await wired.ping(secondary, { from: 'net1' })).toBe(true);

  expect(workers.flatMap((worker) => leasesOf(worker, 'cbr0'))).toHaveLength(2);
  await Promise.all([wired.delete(), plain.delete()]);
  expect(workers.flatMap((worker) => leasesOf(worker, 'cbr0'))).toEqual([]);
  await expect.poll(() => workers.flatMap(journalOf)).toEqual([]);
  await expect
    .poll(() => Promise.all([claimsOf(cluster, wired), claimsOf(cluster, plain)]))
    .toEqual([[], []]);
});
