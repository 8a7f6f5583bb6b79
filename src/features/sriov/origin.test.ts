import { expect, test } from 'vitest';
import { originOf } from './origin.ts';
import { inPool } from './pool.ts';

const POOLS = [
  { name: 'ours', pfs: ['ens1f0#2-4,7', '3B:00.1'], namespaces: ['team'] },
  { name: 'open', pfs: ['ens2f0'], namespaces: ['*'] },
  { name: 'closed', pfs: ['ens3f0'] },
];

function origin(keys, { resourceName, device, deviceId } = {}) {
  const network = { namespace: 'shared', name: 'fast', resourceName };
  const attachment = { network, device, selection: { deviceId }, sandbox: { pod: { namespace: 'team' } } };
  return originOf({ attachment, plugin: { type: 'sriov', ...keys } }, () => POOLS);
}

test("a pool serves the Pod's namespace only where it is granted", () => {
  expect(origin({ pool: 'ours' }).pool.name).toBe('ours');
  expect(origin({ pool: 'open' }).pool.name).toBe('open');
  expect(() => origin({ pool: 'closed' })).toThrow('not granted to namespace "team"');
  expect(() => origin({ pool: 'other' })).toThrow('there is no VF pool "other"');
});

test("a deviceID gives nothing by itself, and never replaces the kubelet's device", () => {
  const granted = { resourceName: 'example.com/fast', device: { id: '0000:3b:02.0' } };
  expect(origin({ deviceID: '0000:3b:02.1' }, granted)).toEqual({ kind: 'kubelet', id: '0000:3b:02.0' });
  expect(() => origin({ deviceID: '0000:3b:02.1' })).toThrow('was not given to this Pod');
  expect(() => origin({}, { deviceId: '0000:3b:02.1' })).toThrow('was not given to this Pod');
});

test('a network has exactly one source of VFs', () => {
  const resourceName = 'example.com/fast';
  expect(() => origin({})).toThrow('give shared/fast the annotation k8s.v1.cni.cncf.io/resourceName');
  expect(() => origin({}, { resourceName })).toThrow('must request the resource "example.com/fast"');
  expect(() => origin({ pool: 'ours' }, { resourceName })).toThrow('keep one of them');
});

test("a pool has the listed VFs of a PF, or all of them, by the PF's name or address", () => {
  const members = (pfName, pfAddress) =>
    [0, 1, 2, 3, 4, 5, 6, 7].filter((index) => inPool(POOLS[0], { pfName, pfAddress, index }));
  expect(members('ens1f0', '0000:3b:00.0')).toEqual([2, 3, 4, 7]);
  expect(members('ens1f1', '0000:3b:00.1')).toHaveLength(8);
  expect(members(undefined, '0000:5e:00.0')).toEqual([]);
});
