// The faults that other tests rely on are real.
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { testNamespace, useCluster } from '../../lab/fixture.ts';

const cluster = useCluster();
const worker = cluster.worker('w3');

test('nothing routes out of the lab', async () => {
  for (const host of [...cluster.workers, cluster.switch]) {
    expect((await host.routes()).map(({ dst }) => dst)).not.toContain('default');
  }
});

test('the switch sees the packets between workers', async () => {
  await using capture = cluster.switch.spawn(['tcpdump', '-lni', 'lan-w3', 'icmp']);
  await capture.printed('listening on');
  expect(await cluster.worker('w1').ping(worker.address)).toBe(true);
  await capture.printed('echo reply');
});

test('an agent stays down, runs as a plain process, and returns to its Pod', async () => {
  const commandLine = () => readFileSync(`/proc/${worker.agent.pid}/cmdline`, 'utf8');
  const restarts = async () => {
    const [pod] = await cluster.api.list('Pod', {
      labelSelector: 'app.kubernetes.io/name=patchbay-agent',
      fieldSelector: 'spec.nodeName=w3',
    });
    return pod.status.containerStatuses[0].restartCount;
  };
  const before = await restarts();
  await worker.agent.stop();
  await expect.poll(restarts).toBeGreaterThan(before);
  expect(worker.agent.pid).toBeUndefined();

  await worker.agent.runAsProcess();
  expect(commandLine()).toContain('--kubeconfig');

  await worker.agent.start();
  expect(commandLine()).not.toContain('--kubeconfig');
  expect(worker.agent.log()).not.toBe('');
});

test('a power cut loses /run and the links, keeps the disk, and the Pods come back', async () => {
  const namespace = await testNamespace(cluster);
  const pod = await namespace.startPod('survivor', { node: 'w3' });
  const { id } = pod.sandbox();
  const gateway = (await worker.link('cni0')).address;
  await worker.sh('touch /run/mark /var/lib/mark; ip link add extra0 type bridge');

  await worker.powerCut();
  expect(await cluster.worker('w1').ping(worker.address, { seconds: 1 })).toBe(false);
  await worker.powerOn();

  expect([worker.exists('/run/mark'), worker.exists('/var/lib/mark')]).toEqual([false, true]);
  expect(await worker.linkNames()).toEqual(expect.arrayContaining(['lan0', 'sec0']));
  expect(await worker.link('extra0')).toBeUndefined();
  await expect.poll(() => pod.linkNames(), { timeout: 60_000 }).toEqual(['eth0']);
  expect(pod.sandbox().id).not.toBe(id);
  expect((await worker.link('cni0')).address).toBe(gateway);
});

test('the API server stops and comes back with its data', async () => {
  const namespace = await testNamespace(cluster);
  await cluster.stopApiServer();
  await expect(cluster.api.get('Namespace', namespace.name)).rejects.toThrow(/ECONNRESET|EPIPE|socket/);
  await cluster.startApiServer();
  expect(await cluster.api.get('Namespace', namespace.name)).toBeDefined();
});
