import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { DRIVERS } from '../../features/index.ts';
import { HostLocalSource } from './source.ts';

vi.mock('node:fs', async (original) => {
  const fs = await original();
  return { ...fs, statSync: vi.fn(fs.statSync) };
});

test('a release that cannot see the folder fails, so that it is retried and leaks no address', async () => {
  const dataDir = mkdtempSync(join(tmpdir(), 'host-local-'));
  onTestFinished(() => rmSync(dataDir, { recursive: true }));
  const source = new HostLocalSource({ locate: (path) => path, withLock: async (_, work) => work() }, []);
  const ipam = { type: 'host-local', subnet: '192.0.2.0/24', dataDir };
  const network = { config: { name: 'net', plugins: [{ type: 'bridge', ipam }] } };
  const job = { ipam, attachment: { network, sandbox: { id: 'a' }, interface: 'net1', selection: {} } };
  const files = () => readdirSync(join(dataDir, 'net')).toSorted();
  const lease = await source.claim(job, []);
  expect(files()).toEqual(['192.0.2.2', 'last_reserved_ip.0']);

  vi.mocked(statSync).mockImplementationOnce(() => {
    throw Object.assign(new Error('i/o error'), { code: 'EIO' });
  });
  await expect(source.release(job, lease, new Set())).rejects.toThrow('i/o error');

  await source.release(job, lease, new Set());
  expect(files()).toEqual(['last_reserved_ip.0']);
});

test.each([
  [{ type: 'patchbay', driver: 'overlay' }, 3],
  [{ type: 'macvlan' }, 1],
])('the first Pods of three nodes on %j get %i different addresses', async (plugin, count) => {
  const root = mkdtempSync(join(tmpdir(), 'host-local-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const ipam = { type: 'host-local', subnet: '2001:db8::/64' };
  const network = { config: { name: 'net', plugins: [{ ...plugin, ipam }] } };
  const job = { ipam, attachment: { network, sandbox: { id: 'a' }, interface: 'net1', selection: {} } };
  const leases = await Promise.all(
    ['w1', 'w2', 'w3'].map((node) => {
      const files = { locate: (path) => join(root, node, path), withLock: async (_, work) => work() };
      return new HostLocalSource(files, DRIVERS).claim(job, []);
    }),
  );
  expect(new Set(leases.map(({ ips }) => ips[0].address)).size).toBe(count);
});
