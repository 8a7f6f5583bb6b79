import { expect, test } from 'vitest';
import { Sites, termsOf } from './sites.ts';

const site = (key, id, uid, attachments = []) => ({
  record: { key, sandbox: { id, pod: { uid } }, attachments },
  retries: { pending: false },
});

function indexOf(...all) {
  const sites = new Sites((one) => termsOf(one, ({ driver }) => driver.name === 'bridge'));
  for (const one of all) sites.add(one);
  return sites;
}

test("a sandbox's records and a Pod's sandboxes are found until each is removed", () => {
  const [former, net1, net2] = [site('a', 'a', 'web'), site('b.1', 'b', 'web'), site('b.2', 'b', 'web')];
  const other = site('c', 'c', 'db');
  const sites = indexOf(former, net1, net2, other);
  expect(sites.find('sandbox b')).toEqual([net1, net2]);
  expect(sites.find('pod web')).toEqual([former, net1, net2]);
  for (const key of ['a', 'b.1', 'unknown']) sites.delete(key);
  expect(['sandbox a', 'sandbox b', 'pod web'].map((term) => sites.find(term))).toEqual([[], [net2], [net2]]);
  expect(sites.all()).toEqual([net2, other]);
});

test('a key that is used again never counts for its former Pod', () => {
  const [former, next] = [site('a', 'a', 'web'), site('a', 'a', 'db')];
  const sites = indexOf(former, next);
  sites.reindex(former);
  expect([sites.find('pod web'), sites.find('sandbox a'), sites.get('a')]).toEqual([[], [next], next]);
});

test('a claim or host link finds a sandbox for as long as any of its attachments has it', () => {
  const on = (name, parent, claim) => ({
    driver: { name },
    link: { dependsOn: [parent] },
    lease: { ips: [{ claim }] },
  });
  const pod = site('a', 'a', 'web', [
    on('macvlan', 'eth1', 'x'),
    on('macvlan', 'eth1', 'y'),
    on('bridge', 'br0'),
  ]);
  const sites = indexOf(pod);
  const terms = [
    'claim x',
    'claim y',
    'link eth1',
    'any-event eth1',
    'link br0',
    'any-event br0',
    'retrying',
  ];
  const found = () => terms.filter((term) => sites.find(term).includes(pod));
  expect(found()).toEqual(['claim x', 'claim y', 'link eth1', 'link br0', 'any-event br0']);
  pod.record.attachments = pod.record.attachments.slice(1, 2);
  pod.retries.pending = true;
  sites.reindex(pod);
  expect(found()).toEqual(['claim y', 'link eth1', 'retrying']);
});
