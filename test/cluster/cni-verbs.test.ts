// The node's config list, called as a runtime calls it, on a worker with a real agent.
import { expect, onTestFinished, test } from 'vitest';
import { callChain } from '../../lab/cni-chain.ts';
import { useCluster, useNamespace } from '../../lab/fixture.ts';
import { journalOf, leasesOf, macvlan, ownConfig, probe, useSettings } from './steps.ts';

const cluster = useCluster();
const ns = useNamespace(cluster);
const worker = cluster.worker('w2');

const replyOf = ({ code, stdout }) => ({ exit: code, ...JSON.parse(stdout || '{}') });

/** Calls Patchbay's member alone. */
async function cni(command, config, env = {}) {
  const stdin = JSON.stringify({ cniVersion: '1.1.0', name: 'podnet', type: 'patchbay', ...config });
  return replyOf(
    await worker.attempt(['/opt/cni/bin/patchbay'], { stdin, env: { CNI_COMMAND: command, ...env } }),
  );
}

async function chain(command, env, list = {}) {
  return replyOf(await callChain(worker, { ...ownConfig(worker), ...list }, command, { env }));
}

/** A sandbox of a Pod that no kubelet runs. */
async function sandbox(id, networks) {
  const pod = await ns.createPod(id, { node: null, networks, spec: { schedulerName: 'none' } });
  await worker.sh(`ip netns add ${id}`);
  const CNI_ARGS = `IgnoreUnknown=1;K8S_POD_NAMESPACE=${ns.name};K8S_POD_NAME=${id};K8S_POD_UID=${pod.uid}`;
  const env = { CNI_CONTAINERID: id, CNI_NETNS: `/run/netns/${id}`, CNI_IFNAME: 'eth0', CNI_ARGS };
  onTestFinished(() => chain('DEL', env).then(() => worker.sh(`ip netns del ${id}`)));
  return {
    env,
    call: (command, list) => (command === 'CHECK' ? cni(command, {}, env) : chain(command, env, list)),
    links: async () => (await worker.ip('-n', id, 'link')).map(({ ifname }) => ifname).sort(),
  };
}

test.each([
  [
    '0.1.0',
    {
      ip4: {
        gateway: '10.244.2.1',
        routes: [{ dst: '0.0.0.0/0' }],
      },
    },
  ],
  ['0.2.0', { ip4: { gateway: '10.244.2.1' } }],
  ['0.3.0', { ips: [{ version: '4', interface: 2 }] }],
  [
    '0.3.1',
    { ips: [{ version: '4', gateway: '10.244.2.1' }], interfaces: [{ name: 'cni0' }, {}, { name: 'eth0' }] },
  ],
  ['0.4.0', { ips: [{ version: '4' }] }],
  ['1.0.0', { ips: [{ gateway: '10.244.2.1', interface: 2 }] }],
])("a runtime of CNI %s gets the primary network's result in its own format", async (cniVersion, shape) => {
  await ns.nad('extra', macvlan());
  const box = await sandbox(`v${cniVersion.replaceAll('.', '')}`, 'extra');
  const result = await box.call('ADD', { cniVersion });
  expect(result).toMatchObject({ exit: 0, cniVersion, ...shape });
  expect(result.ip4?.ip ?? result.ips[0].address).toMatch(/^10\.244\.2\.\d+\/24$/);
  expect(result.ips?.[0].version).toBe(shape.ips?.[0].version);
  expect(await box.links()).toEqual(['eth0', 'lo', 'net1']);
});

test('ADD and DEL can be repeated, and DEL succeeds where there never was an ADD', async () => {
  await ns.nad('twice', macvlan({ type: 'host-local', subnet: '198.18.20.0/24' }));
  const box = await sandbox('twice', 'twice');
  expect(await box.call('DEL')).toEqual({ exit: 0 });
  const first = await box.call('ADD');
  const { exit: _, ...prevResult } = first;
  const second = await cni('ADD', { cniVersion: first.cniVersion, prevResult }, box.env);
  expect([first.exit, second, leasesOf(worker, 'twice')]).toEqual([0, first, ['198.18.20.2']]);
  expect([await box.call('DEL'), await box.call('DEL')]).toEqual([{ exit: 0 }, { exit: 0 }]);
  expect([await box.links(), leasesOf(worker, 'twice')]).toEqual([['lo'], []]);
});

test("ADD for a Pod whose name is another's by now is refused", async () => {
  const box = await sandbox('stale');
  const CNI_ARGS = box.env.CNI_ARGS.replace(/UID=.*/, 'UID=an-earlier-one');
  expect(await chain('ADD', { ...box.env, CNI_ARGS })).toMatchObject({
    exit: 1,
    msg: expect.stringContaining('replaced by another'),
  });
  expect(await box.links()).toEqual(['eth0', 'lo']);
});

test("a plugin is found on the runtime's CNI_PATH, and gets its PATH and its mount namespace", async () => {
  await ns.nad('elsewhere', { type: 'elsewhere', master: 'sec0' });
  const box = await sandbox('path', 'elsewhere');
  // The plugin exists only in the mount namespace of this runtime, and needs a program that only its PATH has.
  const runtime = `mkdir -p /opt/more; mount -t tmpfs more /opt/more; cp /opt/cni/bin/macvlan /opt/more/helper
    printf '#!/bin/sh\\nexec helper' > /opt/more/elsewhere; chmod +x /opt/more/elsewhere; export PATH=$PATH:/opt/more
    echo '{"cniVersion":"1.0.0","name":"podnet","type":"patchbay","prevResult":{}}' > /opt/more/config
    CNI_COMMAND=ADD /opt/cni/bin/patchbay < /opt/more/config; ip -n path -br link
    CNI_COMMAND=DEL /opt/cni/bin/patchbay < /opt/more/config; :`;
  const env = { ...box.env, CNI_PATH: '/opt/cni/bin:/opt/more' };
  expect(await worker.exec(['unshare', '--mount', 'sh', '-ec', runtime], { env })).toMatch(/^net1@/m);
  expect([await box.links(), worker.exists('/opt/more/elsewhere')]).toEqual([['lo'], false]);
});

test('an ADD that does not follow a primary network is refused', async () => {
  const box = await sandbox('first');
  expect(await cni('ADD', {}, box.env)).toMatchObject({
    exit: 1,
    code: 11,
    msg: expect.stringContaining('must follow'),
  });
});

test('CHECK reaches the secondary networks, native and executed', async () => {
  const recorder = probe(worker, 'check');
  await ns.nad('checked', {
    plugins: [macvlan({ type: 'static', addresses: [{ address: '198.18.21.2/24' }] }), recorder.plugin],
  });
  const box = await sandbox('checked', [{ name: 'checked', 'default-route': ['198.18.21.1'] }]);
  await box.call('ADD');
  expect(await box.call('CHECK')).toEqual({ exit: 0 });
  recorder.fail('CHECK', 'unwell');
  expect(await box.call('CHECK')).toMatchObject({ exit: 1, msg: expect.stringMatching(/^net1 .*unwell/) });
  await worker.sh('ip -n checked address flush net1');
  expect(await box.call('CHECK')).toMatchObject({
    exit: 1,
    msg: expect.stringContaining('does not have its address 198.18.21.2/24'),
  });
});

test('GC removes what the runtime does not list, and gives each network its own list', async () => {
  const recorder = probe(worker, 'gc');
  await ns.nad('swept', {
    cniVersion: '1.1.0',
    plugins: [macvlan({ type: 'host-local', subnet: '198.18.22.0/24' }), recorder.plugin],
  });
  const [kept, lost] = [await sandbox('kept', 'swept@data'), await sandbox('lost', 'swept')];
  await kept.call('ADD');
  await lost.call('ADD');
  expect(await cni('GC', {})).toMatchObject({ exit: 1, msg: 'GC needs "cni.dev/valid-attachments"' });

  const valid = journalOf(worker)
    .filter(({ key }) => key !== 'lost')
    .map(({ key }) => ({ containerID: key, ifname: 'eth0' }));
  // CRI-O collects each other network of the folder too, such as a chainer's copy, with an empty list.
  expect(await cni('GC', { name: 'copy', 'cni.dev/valid-attachments': null })).toEqual({ exit: 0 });
  expect(await lost.links()).toEqual(['eth0', 'lo', 'net1']);
  expect(await cni('GC', { 'cni.dev/valid-attachments': valid })).toEqual({ exit: 0 });
  expect([await kept.links(), await lost.links(), leasesOf(worker, 'swept')]).toEqual([
    ['data', 'eth0', 'lo'],
    ['eth0', 'lo'],
    ['198.18.22.2'],
  ]);
  expect(recorder.calls('GC').map(({ config }) => config['cni.dev/valid-attachments'])).toEqual([
    [{ containerID: 'kept', ifname: 'data' }],
  ]);
});

test('STATUS reaches the secondary networks, and fails only for one that every Pod needs', async () => {
  const recorder = probe(worker, 'status');
  await ns.nad('asked', { cniVersion: '1.1.0', ...recorder.plugin });
  await (await sandbox('asking', 'asked')).call('ADD');
  recorder.fail('STATUS', 'no uplink', 51);
  expect(await cni('STATUS', {})).toEqual({ exit: 0 });
  await expect.poll(() => recorder.calls('STATUS')).toHaveLength(1);
  await useSettings(cluster, { defaultNetworks: [`${ns.name}/asked`] });
  await (await sandbox('unasking')).call('ADD');
  expect(await cni('STATUS', {})).toMatchObject({
    exit: 1,
    code: 51,
    msg: expect.stringContaining('no uplink'),
  });
});
