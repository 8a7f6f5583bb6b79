// A pool whose network is edited under running Pods.
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { useCluster } from '../../lab/fixture.ts';
import { addressesIn, addressJob, claimsIn, NOTHING } from '../kernel/ipam-job.ts';
import { connect, deleteAllClaims, holders, simulatedNode } from './addresses-rig.ts';

const cluster = useCluster();
let w1, w2;

beforeEach(async () => {
  const kube = await connect(cluster);
  [w1, w2] = [simulatedNode(kube, 'w1', 0), simulatedNode(kube, 'w2', 0)];
});
afterEach(() => deleteAllClaims(cluster));

/** Each call is a new version of the network, which the node has not asked about. */
const job = (pod, ipam, more = {}) => addressJob({ type: 'whereabouts', ...ipam }, { pod, ...more });
const given = async (node, ...args) => addressesIn(await node.claim(job(...args), []));

describe('a widened pool', () => {
  const [narrow, wide] = [{ range: '192.0.2.0/30' }, { range: '192.0.2.0/24' }];

  test('gives only what running Pods reach, until they have the new prefix', async () => {
    const old = await w1.claim(job('old', narrow), []);
    expect(await given(w2, 'second', wide)).toEqual(['192.0.2.2/24']);
    const why = /out of the reach of running Pods, which still have 192.0.2.0\/30; .*live-update/;
    await expect(given(w2, 'third', wide)).rejects.toThrow(why);
    await expect(given(w2, 'third', wide, { selection: { ips: ['192.0.2.3'] } })).rejects.toThrow(why);

    expect(addressesIn(await w1.claim(job('old', wide), old.ips))).toEqual(['192.0.2.1/24']);
    await expect.poll(() => given(w2, 'third', wide)).toEqual([expect.stringMatching(/\/24$/)]);
  });

  test('lets each running Pod move out of the old subnet, whichever goes first', async () => {
    const [first] = [await w1.claim(job('a', narrow), []), await w1.claim(job('b', narrow), [])];
    const moved = await w1.claim(job('a', { ...wide, range_start: '192.0.2.100' }), first.ips);
    expect(addressesIn(moved)).toEqual(['192.0.2.100/24']);
  });

  test('learns the prefix of a claim that release 0.1.0 made, once its agent has made it again', async () => {
    const old = await w1.claim(job('old', narrow), []);
    const labels = { 'patchbay.dev/network': null, 'patchbay.dev/subnet': null };
    await cluster.api.patch('AddressClaim', '192.0.2.1', { metadata: { labels }, spec: { prefix: null } });
    expect(await w1.restore(job('old', narrow), old)).toEqual([]);
    const far = { selection: { ips: ['192.0.2.77'] } };
    await expect(given(w2, 'new', wide, far)).rejects.toThrow('out of the reach');
  });
});

describe('a changed network_name', () => {
  const before = { range: '192.0.2.0/29' };
  const after = { ...before, network_name: 'new' };

  test('gives no address that the network, or one that shared its pool, has in use', async () => {
    await given(w1, 'old', before);
    await given(w1, 'sibling', before, { network: 'red' });
    expect(await given(w2, 'new', after)).toEqual(['192.0.2.3/29']);
    await expect(given(w2, 'asks', after, { selection: { ips: ['192.0.2.1'] } })).rejects.toThrow(
      '192.0.2.1 is held by Pods from before the network was edited',
    );
  });

  test('lets a Pod that is updated keep its address, in the new scope', async () => {
    await given(w1, 'other', before);
    const old = await w1.claim(job('web', before), []);
    const updated = await w1.claim(job('web', after), old.ips);
    await w1.release(job('web', before), old, claimsIn(updated));
    expect(await holders(cluster)).toEqual({ '192.0.2.1': ['other'], 'new.192.0.2.2': ['web'] });
  });

  test("keeps a StatefulSet's sticky address for it", async () => {
    const controller = { apiVersion: 'apps/v1', kind: 'StatefulSet', name: 'db', uid: 'u' };
    const sticky = { controller, annotations: { 'patchbay.dev/sticky-addresses': 'true' } };
    await w1.release(job('db-0', before, sticky), await w1.claim(job('db-0', before, sticky), []), NOTHING);
    expect(await given(w2, 'web', after)).toEqual(['192.0.2.2/29']);
    expect(await given(w2, 'db-0', after, { ...sticky, id: 'next' })).toEqual(['192.0.2.1/29']);
    expect(await holders(cluster)).toEqual({ 'new.192.0.2.1': ['db-0'], 'new.192.0.2.2': ['web'] });
  });
});
