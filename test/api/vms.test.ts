import { afterEach, beforeAll, beforeEach, expect, test } from 'vitest';
import { useCluster } from '../../lab/fixture.ts';
import { installVmKinds, VirtualMachine } from '../../lab/kubevirt/controller.ts';
import { namesOf } from '../../lab/kubevirt/handler.ts';
import { Launchers } from '../../src/features/kubevirt/vms/launchers.ts';
import { Fault } from '../../src/model/fault.ts';
import { systemClock } from '../../src/runtime/clock.ts';
import { addressesIn, addressJob, NOTHING } from '../kernel/ipam-job.ts';
import {
  altered,
  connect,
  deleteAllClaims,
  holders,
  simulatedNode,
  startController,
} from './addresses-rig.ts';

const cluster = useCluster();
const ipam = { type: 'patchbay', range: '192.0.2.0/24' };
const NIC = { name: 'nic', nad: 'blue' };
const claimed = async () => Object.values(await holders(cluster));
let kube, ns;

beforeAll(() => installVmKinds(cluster));
beforeEach(async () => {
  kube = await connect(cluster);
  ns = await cluster.createNamespace();
  for (const name of ['w1', 'w2']) await cluster.api.apply({ kind: 'Node', metadata: { name } });
  startController(cluster, { kubevirt: true });
});
afterEach(async () => {
  await deleteAllClaims(cluster);
  for (const name of ['w1', 'w2']) await cluster.api.delete('Node', name);
});

/** Does with a Pod's one entry what its node's agent does. */
async function attach(node, pod, controller, { namespace = ns.name, ips, nic = NIC } = {}) {
  const asked = { namespace, name: nic.nad, interface: namesOf(nic.name).pod, ips };
  const launchers = new Launchers({ kube, node, clock: systemClock });
  const { selections } = await launchers.revise([asked], {
    pod: { namespace, name: pod, uid: pod, controller },
  });
  const job = addressJob(ipam, { namespace, pod, interface: asked.interface, selection: selections[0] });
  const source = simulatedNode(kube, node);
  const lease = await source.claim(job, []);
  return { lease, addresses: addressesIn(lease), release: () => source.release(job, lease, NOTHING) };
}

/** Returns once the controller has looked at a VM's claim that came after all others. */
async function controllerCaughtUp() {
  const marker = new VirtualMachine(cluster, ns, 'marker', [NIC]);
  const { addresses, release } = await attach('w1', 'marker', await marker.instantiate());
  await release();
  await marker.stop();
  await expect.poll(() => holders(cluster)).not.toHaveProperty([addresses[0].split('/')[0]]);
}

test('an address follows its VM through a migration and a restart, and is freed with the VM', async () => {
  const vm = await new VirtualMachine(cluster, ns, 'vm', [NIC]).create();
  const instance = await vm.instantiate();
  const source = await attach('w1', 'source', instance);
  const target = await attach('w2', 'target', instance);
  expect([target.addresses, target.lease.quiet]).toEqual([source.addresses, true]);
  await source.release();
  expect(await claimed()).toEqual([['target']]);

  await vm.stop();
  await target.release();
  await controllerCaughtUp();
  const restarted = await attach('w2', 'restarted', await vm.instantiate());
  expect([restarted.addresses, restarted.lease.quiet]).toEqual([source.addresses, undefined]);

  await restarted.release();
  await vm.delete();
  await expect.poll(claimed).toEqual([]);
});

test('an instance with no VM keeps its address until it goes', async () => {
  const vm = new VirtualMachine(cluster, ns, 'vm', [NIC]);
  await (await attach('w1', 'source', await vm.instantiate())).release();
  await controllerCaughtUp();
  expect(await claimed()).toEqual([[]]);
  await vm.stop();
  await expect.poll(claimed).toEqual([]);
});

test('the address of an interface that the VM has lost is freed once the VM stops', async () => {
  const second = { name: 'second', nad: 'blue' };
  const vm = await new VirtualMachine(cluster, ns, 'vm', [NIC, second]).create();
  const instance = await vm.instantiate();
  const kept = await attach('w1', 'pod', instance);
  await kept.release();
  await (await attach('w1', 'pod', instance, { nic: second })).release();
  await vm.setNics([NIC]);
  await controllerCaughtUp();
  expect(await claimed()).toHaveLength(2);
  await vm.stop();
  await expect
    .poll(async () => Object.keys(await holders(cluster)))
    .toEqual([kept.addresses[0].split('/')[0]]);

  await vm.setNics([]);
  await expect.poll(claimed).toEqual([]);
});

test("a copied owner reference gets no VM's address", async () => {
  const instance = await (await new VirtualMachine(cluster, ns, 'vm', [NIC]).create()).instantiate();
  const { addresses } = await attach('w1', 'source', instance);
  const other = await cluster.createNamespace();
  const namesake = await new VirtualMachine(cluster, other, 'vm', [NIC]).instantiate();
  for (const [namespace, controller] of [
    [other.name, instance],
    [other.name, namesake],
    [ns.name, { ...instance, uid: namesake.uid }],
  ]) {
    const copy = await attach('w2', 'copy', controller, { namespace });
    expect(copy.addresses).not.toEqual(addresses);
    await copy.release();
    await expect(attach('w2', 'copy', controller, { namespace, ips: addresses })).rejects.toThrow(
      'is held by',
    );
  }
});

test("a launcher gets no address while its instance cannot be read, since it might not be the guest's", async () => {
  const instance = await new VirtualMachine(cluster, ns, 'vm', [NIC]).instantiate();
  kube = altered(kube, { get: () => Promise.reject(new Fault('ApiUnavailable', 'no reply')) });
  await expect(attach('w1', 'pod', instance)).rejects.toThrow("cannot read the Pod's VirtualMachineInstance");
  expect(await claimed()).toEqual([]);
});
