import { afterEach, expect, test, vi } from 'vitest';
import { PODS } from '../../kube/core.ts';
import { NETWORKS_ANNOTATION, READY_CONDITION, STATUS_ANNOTATION } from '../../model/names.ts';
import { connect } from '../cluster/connect.ts';
import { detach, set } from './edit.ts';

vi.mock('../cluster/connect.ts');
afterEach(() => vi.restoreAllMocks());

/** A Pod with net1 attached. `agent` may change it before each read that follows the edit. */
function serve(agent) {
  const annotations = {
    [NETWORKS_ANNOTATION]: '[{"name": "blue", "interface": "net1", "ips": ["192.0.2.7"]}]',
    [STATUS_ANNOTATION]: '[{"name": "shop/blue", "interface": "net1", "ips": ["192.0.2.7"]}]',
  };
  const pod = {
    metadata: { namespace: 'shop', name: 'web', uid: 'u1', annotations },
    spec: { nodeName: 'w1' },
    status: { conditions: [{ type: READY_CONDITION, status: 'True', reason: 'Attached' }] },
  };
  let reads;
  const kube = {
    async get(resource) {
      if (resource !== PODS) return undefined;
      if (reads !== undefined) agent(pod, ++reads);
      return structuredClone(pod);
    },
    list: async () => ({ items: [] }),
    async patch(_resource, _ref, { metadata }) {
      annotations[NETWORKS_ANNOTATION] = metadata.annotations[NETWORKS_ANNOTATION] ?? undefined;
      reads = 0;
    },
  };
  connect.mockResolvedValue({ kube, namespace: 'shop', [Symbol.dispose]: () => {} });
  vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  return vi.spyOn(console, 'log').mockReturnValue();
}

test('a step of the wall clock does not cut the wait for the agent short', async () => {
  const log = serve((pod, reads) => {
    if (reads === 1) vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 3_600_000);
    if (reads === 3) pod.metadata.annotations[STATUS_ANNOTATION] = '[]';
  });
  await detach('web', 'net1', { wait: true, timeout: 20_000 });
  expect(log).toHaveBeenCalledWith(expect.stringContaining('net1 is detached from pod/web'));
});

test('an edit that needs no new status succeeds, however short the timeout', async () => {
  const log = serve(() => {});
  await set('web', 'net1', { wait: true, timeout: 0, ips: [''] });
  expect(log).toHaveBeenCalledWith(expect.stringContaining('Attached'));
});

test('an edit that the agent never reports fails at the timeout', async () => {
  serve(() => {});
  await expect(detach('web', 'net1', { wait: true, timeout: 150 })).rejects.toThrow(
    'net1: the agent has not reported it in 0.15 s',
  );
});

test('a failure that the agent reports ends the wait at once', async () => {
  serve((pod) => {
    const message = 'net1 (shop/blue): 192.0.2.8 is taken';
    pod.status.conditions = [
      { type: READY_CONDITION, status: 'False', reason: 'AddressUnavailable', message },
    ];
  });
  await expect(set('web', 'net1', { wait: true, timeout: 3_600_000, ips: ['192.0.2.8'] })).rejects.toThrow(
    'The annotation keeps the edit',
  );
});
