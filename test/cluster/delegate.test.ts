// `patchbay manifests --mode delegate`, called by libcni's cnitool. With PATCHBAY_MULTUS_THIN_BIN naming a folder that
// holds `multus`, `whereabouts` and Whereabouts' CRDs as *.yaml, the same scenario also runs through those two.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { Shell } from '../../lab/cluster/shell.ts';
import { testNamespace, useCluster } from '../../lab/fixture.ts';
import { until } from '../../lab/process.ts';
import { ensureCondaPackages } from '../../scripts/host/conda.ts';
import { withoutPrefix } from '../../src/model/ip.ts';
import { AFTER_HANDSHAKE } from '../kernel/overlay-probes.ts';
import { addressOf, expectNoOverlay, overlay } from './overlay-steps.ts';
import { probe } from './steps.ts';

const cluster = useCluster();
const [w1, w2] = cluster.workers;
const PEERS = process.env.PATCHBAY_MULTUS_THIN_BIN;
const OWN_CONFIG = '/etc/cni/net.d/00-0-patchbay.conflist';
const RANGE = '10.202.0.0/24';

beforeAll(async () => {
  const cnitool = readFileSync(
    join(await ensureCondaPackages('cni-plugins', ['cni-plugins']), 'bin/cnitool'),
  );
  await cluster.applyManifests(['--mode', 'delegate']);
  await cluster.agentsReady();
  for (const worker of cluster.workers) worker.writeFile('/lab/bin/cnitool', cnitool, 0o755);
});

afterAll(async () => {
  await cluster.applyManifests();
  await cluster.agentsReady();
  await until('the primary configs', () => cluster.workers.every((worker) => worker.exists(OWN_CONFIG)));
});

/** A network namespace on the worker, for a Pod that no kubelet runs. cnitool calls `config` for it. */
async function sandbox(ns, worker, name, { config, link = 'net1', networks = 'private' }) {
  const pod = await ns.createPod(name, {
    node: null,
    networks,
    spec: { schedulerName: 'nobody' },
  });
  const [netns, folder] = [`${ns.name}-${name}`, `/tmp/${ns.name}-${name}`];
  const network = typeof config === 'function' ? config(worker) : config;
  worker.writeFile(`${folder}/10-network.conf`, JSON.stringify(network));
  await worker.exec(['ip', 'netns', 'add', netns]);
  const env = {
    NETCONFPATH: folder,
    CNI_PATH: '/opt/cni/bin',
    CNI_IFNAME: link,
    CNI_ARGS: `IgnoreUnknown=1;K8S_POD_NAMESPACE=${ns.name};K8S_POD_NAME=${name};K8S_POD_UID=${pod.uid}`,
  };
  const cni = (verb) => worker.exec(['cnitool', verb, network.name, `/run/netns/${netns}`], { env });
  onTestFinished(async () => {
    await cni('del');
    await worker.exec(['ip', 'netns', 'delete', netns]);
  });
  return new (class extends Shell {
    cni = cni;
    entrance = () => [...worker.entrance(), 'nsenter', `--net=/run/netns/${netns}`];
  })();
}

async function nad(ns, fields) {
  const config = { cniVersion: '1.0.0', name: 'private', ...overlay(fields) };
  await ns.nad('private', config);
  return config;
}

const delegated = (worker) =>
  readdirSync(worker.path('/var/lib/patchbay/journal')).filter((file) => file.includes('cnitool'));

/** `held` gives the addresses that the IPAM holds, and `call` what the runtime is configured with. */
async function expectLifeCycle(ns, call, held) {
  const boxes = await Promise.all([w1, w1, w2].map((worker, at) => sandbox(ns, worker, `p${at}`, call)));
  await Promise.all(boxes.map((box) => box.cni('add')));
  const addresses = await Promise.all(boxes.map((box) => addressOf(box)));
  expect(new Set(addresses).size).toBe(3);
  expect(await held()).toBe(3);
  expect(delegated(w1)).toHaveLength(2);
  for (const address of addresses.slice(1)) expect(await boxes[0].ping(address, AFTER_HANDSHAKE)).toBe(true);
  for (const box of boxes) await box.cni('check');

  for (const _ of ['once', 'again']) await Promise.all(boxes.map((box) => box.cni('del')));
  for (const box of boxes) expect(await box.linkNames()).toEqual([]);
  expect([await held(), delegated(w1), delegated(w2)]).toEqual([0, [], []]);
  for (const worker of [w1, w2]) await expectNoOverlay(cluster, worker);
}

const claimsOf = (ns) => async () =>
  (await cluster.api.list('AddressClaim')).filter(({ spec }) => spec.scope?.includes(ns.name)).length;

test('a delegate removes its primary config and acts on no annotation', async () => {
  const ns = await testNamespace(cluster);
  await nad(ns, {});
  const pod = await ns.startPod('plain', { networks: 'private' });
  expect(w1.exists(OWN_CONFIG)).toBe(false);
  expect([await pod.linkNames(), await pod.networkStatus()]).toEqual([['eth0'], []]);
});

test('concurrent first ADDs, CHECK, DEL and DEL again leave no state', async () => {
  const ns = await testNamespace(cluster);
  const config = await nad(ns, { ipam: { type: 'whereabouts', range: RANGE } });
  await expectLifeCycle(ns, { config }, claimsOf(ns));
});

test('repeated ADDs of one attachment give one link and one address, from an IPAM plugin that is executed', async () => {
  const ns = await testNamespace(cluster);
  const dataDir = `/tmp/${ns.name}-leases`;
  // Under another name, host-local is a plugin that Patchbay knows nothing of.
  await w1.sh('cp /opt/cni/bin/host-local /opt/cni/bin/other-ipam');
  const config = await nad(ns, {
    ipam: { type: 'other-ipam', dataDir, subnet: RANGE, routes: [{ dst: '0.0.0.0/0' }] },
  });
  const leases = () => readdirSync(w1.path(`${dataDir}/private`)).filter((file) => file.startsWith('10.'));
  const box = await sandbox(ns, w1, 'p', { config });
  const results = await Promise.all([box.cni('add'), box.cni('add')]);
  expect([results[1], await box.cni('add')]).toEqual([results[0], results[0]]);
  expect(leases()).toEqual([withoutPrefix(JSON.parse(results[0]).ips[0].address)]);
  expect(await box.routes()).toMatchObject([{ dst: RANGE }]);
  await box.cni('check');
  await box.sh('ip -4 address flush dev net1');
  await expect(box.cni('check')).rejects.toThrow('does not have its address');
  await box.cni('del');
  expect([leases(), delegated(w1)]).toEqual([[], []]);
});

test('STATUS succeeds, and GC removes the attachments that the runtime does not list', async () => {
  const ns = await testNamespace(cluster);
  const config = await nad(ns, { ipam: { type: 'whereabouts', range: RANGE } });
  const [kept, lost] = [await sandbox(ns, w1, 'kept', { config }), await sandbox(ns, w1, 'lost', { config })];
  await kept.cni('add');
  const [containerID] = /cnitool-[0-9a-f]+/.exec(delegated(w1)[0]);
  await lost.cni('add');
  // This cnitool is older than the two verbs.
  const stdin = JSON.stringify({
    ...config,
    cniVersion: '1.1.0',
    'cni.dev/valid-attachments': [{ containerID, ifname: 'net1' }],
  });
  for (const verb of ['STATUS', 'GC']) {
    await w1.exec(['/opt/cni/bin/patchbay'], { stdin, env: { CNI_COMMAND: verb, CNI_PATH: '/opt/cni/bin' } });
  }
  expect([await kept.linkNames(), await lost.linkNames(), await claimsOf(ns)()]).toEqual([['net1'], [], 1]);
});

test('a Pod gets the NAD that it selects, though its own namespace has an equal one', async () => {
  const [infra, tenant] = [await testNamespace(cluster), await testNamespace(cluster)];
  const config = await nad(tenant, { ipam: { type: 'whereabouts', range: RANGE } });
  await infra.nad('private', config, { 'patchbay.dev/allowed-namespaces': '*' });
  await (await sandbox(tenant, w1, 'guest', { config, networks: `${infra.name}/private` })).cni('add');
  expect([await claimsOf(infra)(), await claimsOf(tenant)()]).toEqual([1, 0]);
});

test('a deviceID that a NAD names is refused, unless the kubelet gave it to the Pod', async () => {
  const ns = await testNamespace(cluster);
  const config = {
    cniVersion: '1.0.0',
    name: 'private',
    type: 'patchbay',
    driver: 'sriov',
    deviceID: '0000:3b:02.1',
  };
  await ns.nad('private', config, { 'k8s.v1.cni.cncf.io/resourceName': 'example.com/vf' });
  await expect((await sandbox(ns, w1, 'p', { config })).cni('add')).rejects.toThrow(
    'the kubelet did not give this Pod the device',
  );
});

test('STATUS reaches an executed IPAM plugin before the first ADD', async () => {
  const ipam = probe(w1, 'ipam');
  ipam.fail('STATUS', 'not synced', 50);
  const stdin = JSON.stringify({ cniVersion: '1.1.0', name: 'private', ...overlay({ ipam: ipam.plugin }) });
  const { stdout } = await w1.attempt(['/opt/cni/bin/patchbay'], { stdin, env: { CNI_COMMAND: 'STATUS' } });
  expect(JSON.parse(stdout)).toMatchObject({ code: 50, msg: expect.stringContaining('not synced') });
});

describe.each(PEERS ? [PEERS] : [])('under the Multus and Whereabouts of %s', (folder) => {
  const kubeconfig = w1.kubeconfig;
  const ipam = {
    type: 'whereabouts',
    range: RANGE,
    kubernetes: { kubeconfig },
    configuration_path: '/tmp/whereabouts.conf',
  };
  const multus = (worker) => ({
    cniVersion: '1.0.0',
    name: 'multus',
    type: 'multus',
    kubeconfig,
    delegates: [JSON.parse(worker.readFile('/etc/cni/net.d/10-podnet.conflist'))],
  });
  const held = async () =>
    (await cluster.api.list('IPPool')).flatMap(({ spec }) => Object.keys(spec.allocations ?? {})).length;

  beforeAll(async () => {
    for (const file of readdirSync(folder)) {
      const content = readFileSync(join(folder, file));
      if (file.endsWith('.yaml')) await cluster.api.applyYaml(content.toString());
      else for (const worker of [w1, w2]) worker.writeFile(`/opt/cni/bin/${file}`, content, 0o755);
    }
    await cluster.api.apply({
      kind: 'PatchbayConfig',
      metadata: { name: 'default' },
      spec: { addresses: { whereabouts: 'Plugin' } },
    });
    for (const worker of [w1, w2]) {
      worker.writeFile(ipam.configuration_path, JSON.stringify({ kubernetes: ipam.kubernetes }));
      await until('the setting', () => worker.readFile('/var/lib/patchbay/settings.json').includes('Plugin'));
    }
    await cluster.api.list('IPPool');
    return async () => {
      await cluster.api.delete('PatchbayConfig', 'default');
      for (const worker of [w1, w2])
        for (const name of ['multus', 'whereabouts']) worker.remove(`/opt/cni/bin/${name}`);
    };
  });

  test('concurrent first ADDs, CHECK, DEL and DEL again leave no state', async () => {
    const ns = await testNamespace(cluster);
    await nad(ns, { ipam });
    await expectLifeCycle(ns, { config: multus, link: 'eth0' }, held);
  });

  test("with Multus as containerd's CNI, Pods reach each other and have their network-status", async () => {
    const file = '/etc/cni/net.d/00-multus.conf';
    onTestFinished(() => [w1, w2].forEach((worker) => worker.remove(file)));
    const ns = await testNamespace(cluster);
    await nad(ns, { ipam });
    for (const worker of [w1, w2]) worker.writeFile(file, JSON.stringify(multus(worker)));
    const [a, b] = await Promise.all(
      ['w1', 'w2'].map((node) => ns.startPod(node, { node, networks: 'private' })),
    );
    const [, { ips }] = await b.networkStatus();
    expect(await a.ping(ips[0], AFTER_HANDSHAKE)).toBe(true);
    await Promise.all([a.delete(), b.delete()]);
    expect(await held()).toBe(0);
    for (const worker of [w1, w2]) await expectNoOverlay(cluster, worker);
  });
});
