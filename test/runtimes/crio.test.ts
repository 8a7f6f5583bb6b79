import { cpSync } from 'node:fs';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { buildCommit, commandIn } from '../../lab/build.ts';
import { OWN_CONFIG } from '../../lab/cni-chain.ts';
import { useCluster } from '../../lab/fixture.ts';
import { until } from '../../lab/process.ts';
import { claimsOf, journalOf, leasesOf, macvlan, pool, statusNames } from '../cluster/steps.ts';
import { RELEASED_COMMIT } from '../upgrade/install.ts';
import { CrioNode, OCICNI_DRIVER } from './crio-node.ts';

const cluster = useCluster();
const worker = cluster.worker('w2');

const PRIMARY_CONFIG = '/etc/cni/net.d/10-podnet.conflist';
const MULTUS_CONFIG = '/etc/cni/net.d/00-multus.conf';

/** Debian's bridge plugin, made to speak CNI 1.1.0: only then does the runtime send STATUS and GC. */
const BRIDGE_1_1 = `#!/bin/sh
case $CNI_COMMAND in
  VERSION) echo '{"cniVersion":"1.1.0","supportedVersions":["1.0.0","1.1.0"]}' ;;
  ADD | DEL) sed 's/"1[.]1[.]0"/"1.0.0"/g' | /opt/cni/bin/bridge | sed 's/"1[.]0[.]0"/"1.1.0"/' ;;
esac
`;

describe.skipIf(!OCICNI_DRIVER)("CRI-O's CNI library", () => {
  const crio = new CrioNode(cluster, worker);
  const ns = cluster.namespace();
  const primary = () => JSON.parse(worker.readFile(PRIMARY_CONFIG));

  async function startAgent(program?: string) {
    await crio.startAgent(program);
    await until("Patchbay's config", () => worker.exists(OWN_CONFIG));
  }

  async function uninstall() {
    await worker.agent.stop();
    worker.remove(OWN_CONFIG);
  }

  async function usePrimaryWithGc() {
    const before = primary();
    const [bridge] = before.plugins;
    const use = async (config) => {
      worker.writeFile(PRIMARY_CONFIG, JSON.stringify(config));
      await until('the copy', () => JSON.parse(worker.readFile(OWN_CONFIG)).cniVersion === config.cniVersion);
    };
    worker.writeFile('/opt/cni/bin/bridge-1.1', BRIDGE_1_1, 0o755);
    onTestFinished(() => use(before));
    await use({ ...before, cniVersion: '1.1.0', plugins: [{ ...bridge, type: 'bridge-1.1' }] });
  }

  async function expectWhole(from, to, links) {
    expect(await from.linkNames()).toEqual(links);
    for (const link of links) {
      const [address] = await to.addresses(link);
      expect(await from.ping(address, { from: link }), `${address} on ${link}`).toBe(true);
    }
  }

  /** Leaves a sandbox that the runtime has lost, and checks that its next start frees that one alone. */
  async function expectCollected(prefix, lose) {
    const alive = await crio.runPod(ns, `${prefix}-alive`, 'blue,green');
    const dead = await crio.runPod(ns, `${prefix}-dead`, 'blue,green');
    onTestFinished(() => dead.pod.forceDelete());
    expect(leasesOf(worker, 'green')).toHaveLength(2);
    expect(await claimsOf(cluster, dead.pod)).toHaveLength(1);

    await lose(dead);
    await crio.restart();

    expect(await dead.linkNames()).toEqual([]);
    expect(leasesOf(worker, 'green')).toHaveLength(1);
    await expect.poll(() => claimsOf(cluster, dead.pod)).toEqual([]);
    expect(await alive.linkNames()).toEqual(['eth0', 'net1', 'net2']);
    expect(await claimsOf(cluster, alive.pod)).toHaveLength(1);
    await worker.ip('netns', 'delete', dead.id);
  }

  async function expectNothingLeft() {
    expect(journalOf(worker)).toEqual([]);
    expect(await cluster.api.list('AddressClaim')).toEqual([]);
    expect([...leasesOf(worker, 'podnet'), ...leasesOf(worker, 'green')]).toEqual([]);
  }

  beforeAll(async () => {
    await crio.open(OCICNI_DRIVER);
    await ns.create();
    await ns.nad('blue', macvlan(pool('192.0.2.0/24')));
    await ns.nad('green', macvlan({ type: 'host-local', subnet: '198.51.100.0/24' }));
    await startAgent();
  });

  afterEach(async () => {
    await crio.stopAllPods();
    await vi.waitFor(expectNothingLeft, 40_000);
  });

  afterAll(async () => {
    await worker.agent.stop();
    await crio.close();
    await ns.delete();
  });

  test('starts a Pod with no network while the agent is stopped, and one with a network', async () => {
    // Only the annotations that ocicni passes can tell the shim that this Pod needs no agent.
    await worker.agent.stop();
    const plain = await crio.runPod(ns, 'plain');
    await startAgent();
    const wired = await crio.runPod(ns, 'wired', 'blue');
    expect(await wired.linkNames()).toEqual(['eth0', 'net1']);
    await expectWhole(plain, wired, ['eth0']);

    await plain.pod.setNetworks('blue');
    await expect.poll(() => statusNames(plain.pod)).toEqual(['eth0', 'net1']);
    await expectWhole(plain, wired, ['eth0', 'net1']);
  });

  test('leaves running Pods whole at its start, also those that are older than Patchbay', async () => {
    await uninstall();
    const older = await crio.runPod(ns, 'older');
    const olderWired = await crio.runPod(ns, 'older-wired', 'blue');
    expect(await olderWired.linkNames()).toEqual(['eth0']);
    await startAgent();
    await expect.poll(() => statusNames(olderWired.pod)).toEqual(['eth0', 'net1']);
    const newer = await crio.runPod(ns, 'newer', 'blue');

    await crio.restart();
    await expectWhole(older, newer, ['eth0']);
    await expectWhole(olderWired, newer, ['eth0', 'net1']);
    // The runtime tears the older Pods down with the config that it cached, so Patchbay gets no DEL for them.
    // The check after each test shows that their addresses are freed all the same.
  });

  test("frees a dead sandbox's attachments at its start", () =>
    expectCollected('cached', (dead) => crio.forget(dead)));

  test('frees them through GC where its cache has lost the sandbox too', async () => {
    await usePrimaryWithGc();
    await expectCollected('uncached', async (dead) => {
      crio.forget(dead);
      worker.remove(`/var/lib/cni/results/podnet-${dead.id}-eth0`);
      // The primary's part, which its stand-in cannot collect.
      const [address] = await dead.addresses('eth0');
      worker.remove(`/var/lib/cni/networks/podnet/${address.split('/')[0]}`);
      await dead.ip('link', 'delete', 'eth0');
    });
  });

  test('is ready and collects at its start while the agent is stopped', async () => {
    await usePrimaryWithGc();
    const alive = await crio.runPod(ns, 'unattended-alive', 'green');
    const dead = await crio.runPod(ns, 'unattended-dead', 'green');
    onTestFinished(() => dead.pod.forceDelete());
    await worker.agent.stop();
    crio.forget(dead);

    await crio.restart();
    expect(await dead.linkNames()).toEqual(['net1']);
    await startAgent();
    await expect.poll(() => dead.linkNames()).toEqual([]);
    await expect.poll(() => leasesOf(worker, 'green')).toHaveLength(1);
    expect(await alive.linkNames()).toEqual(['eth0', 'net1']);
    await worker.ip('netns', 'delete', dead.id);
  });

  test("spares the last release's Pods after an upgrade, and tears them down with their primary network", async () => {
    await uninstall();
    await worker.sh('rm -r /var/lib/patchbay/*');
    cpSync(await buildCommit(RELEASED_COMMIT), worker.path('/opt/released'), { recursive: true });
    await startAgent(commandIn('/opt/released'));
    const plain = await crio.runPod(ns, 'released-plain');
    const wired = await crio.runPod(ns, 'released-wired', 'blue,green');
    expect(worker.exists(`/var/lib/cni/results/patchbay-${wired.id}-eth0`)).toBe(true);

    await startAgent();
    await expect.poll(() => JSON.parse(worker.readFile(OWN_CONFIG)).name).toBe('podnet');
    const newer = await crio.runPod(ns, 'upgraded', 'blue,green');
    await crio.restart();
    await expectWhole(plain, newer, ['eth0']);
    await expectWhole(wired, newer, ['eth0', 'net1', 'net2']);

    // The cached config has Patchbay alone, so the runtime does not call the primary's plugin.
    await crio.stopPod(plain);
    await crio.stopPod(wired);
    await expect.poll(() => leasesOf(worker, 'podnet')).toHaveLength(1);
  });

  test("is not taken over while Pods run under Multus's network name", async () => {
    await uninstall();
    // Multus stands in for the primary network under a name of its own, and only that matters here.
    worker.writeFile('/opt/cni/bin/multus', '#!/bin/sh\nexec /opt/cni/bin/bridge\n', 0o755);
    const [bridge] = primary().plugins;
    const multus = { ...bridge, cniVersion: '0.3.1', name: 'multus-cni-network', type: 'multus' };
    worker.writeFile(MULTUS_CONFIG, JSON.stringify(multus));
    onTestFinished(() => [MULTUS_CONFIG, '/opt/cni/bin/multus'].forEach((path) => worker.remove(path)));
    const pod = await crio.runPod(ns, 'under-multus');

    await crio.startAgent();
    await expect.poll(async () => JSON.stringify(await cluster.api.list('PatchbayNode'))).toContain('drain');
    await crio.restart();
    expect(await pod.linkNames()).toEqual(['eth0']);
    expect(worker.exists(OWN_CONFIG)).toBe(false);

    await crio.stopPod(pod);
    await expect.poll(() => worker.exists(OWN_CONFIG)).toBe(true);
  });
});
