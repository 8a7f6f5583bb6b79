import { expect, test } from 'vitest';
import { Sites } from './sites.ts';

const site = (key, id, uid) => ({ record: { key, sandbox: { id, pod: { uid } } } });

test("a sandbox's records and a Pod's sandboxes are found until each is removed", () => {
  const [former, net1, net2, other] = [
    site('a', 'a', 'web'),
    site('b.net1', 'b', 'web'),
    site('b.net2', 'b', 'web'),
    site('c', 'c', 'db'),
  ];
  const sites = new Sites();
  for (const one of [former, net1, net2, other]) sites.add(one);
  expect(sites.ofSandbox('b')).toEqual([net1, net2]);
  expect(sites.ofPod('web')).toEqual([former, net1, net2]);
  for (const key of ['a', 'b.net1', 'unknown']) sites.delete(key);
  expect([sites.ofSandbox('a'), sites.ofSandbox('b'), sites.ofPod('web')]).toEqual([[], [net2], [net2]]);
  expect(sites.all()).toEqual([net2, other]);
});

test('a key that is used again no longer counts for its former Pod', () => {
  const sites = new Sites();
  const next = site('a', 'a', 'db');
  sites.add(site('a', 'a', 'web'));
  sites.add(next);
  expect([sites.ofPod('web'), sites.ofSandbox('a'), sites.get('a')]).toEqual([[], [next], next]);
});
