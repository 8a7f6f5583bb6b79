// A macvlan that is made while its addresses are still being claimed.
import { expect, test } from 'vitest';
import { jobFor, macvlanDriver, namespace, testNode } from './drivers-fixture.ts';

async function begin() {
  const { node, host } = testNode();
  const pod = namespace();
  const driver = macvlanDriver(host);
  const claim = {};
  const claimed = new Promise((resolve, reject) => Object.assign(claim, { resolve, reject }));
  const job = jobFor(pod, { type: 'macvlan', master: 'eth1' }, { claimed });
  const made = driver.create(job);
  await expect.poll(() => pod.link('net1')).toBeDefined();
  return { node, pod, claim, made, remove: () => driver.remove(job, undefined, pod.path) };
}

test('it stays down until the claim is through', async () => {
  const { pod, claim, made } = await begin();
  expect(pod.link('net1').flags).not.toContain('UP');
  claim.resolve();
  expect(await made).toMatchObject({ index: pod.link('net1').ifindex });
  expect(pod.link('net1').flags).toContain('UP');
});

test('after a failed claim it was never up, and can be removed with no record of it', async () => {
  const { pod, claim, made, remove } = await begin();
  claim.reject(new Error('the pool is full'));
  await expect(made).rejects.toThrow('the pool is full');
  expect(pod.link('net1').flags).not.toContain('UP');
  await remove();
  expect(pod.link('net1')).toBeUndefined();
});

test("it does not keep an MTU that its parent's dip has lowered meanwhile", async () => {
  const { node, claim, made } = await begin();
  node.ip('link set eth1 mtu 1400', 'link set eth1 mtu 1500');
  claim.resolve();
  await expect(made).rejects.toThrow("the parent link's MTU fell");
});
