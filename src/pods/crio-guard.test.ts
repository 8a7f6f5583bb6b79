import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { takeoverObstacle } from './crio-guard.ts';

const MULTUS = { '00-multus.conf': { name: 'multus-cni-network', type: 'multus-shim' } };
const RELEASED = { '00-0-patchbay.conflist': { name: 'patchbay', plugins: [{ type: 'patchbay' }] } };

test.for([
  ['CRI-O with a Pod under Multus', 'cri-o', MULTUS, 'multus-cni-network-live-eth0', true],
  ['CRI-O once that Pod has gone', 'cri-o', MULTUS, 'multus-cni-network-dead-eth0', false],
  ["CRI-O once Multus's config has gone", 'cri-o', {}, 'multus-cni-network-live-eth0', false],
  [
    'CRI-O with a Pod under release 0.1.0, whose name leaves the folder',
    'cri-o',
    RELEASED,
    'patchbay-live-eth0',
    false,
  ],
  ['containerd with a Pod under Multus', 'containerd', MULTUS, 'multus-cni-network-live-eth0', false],
])('a node of %s must be drained first: $4', async ([, name, configs, cached, waits]) => {
  const folder = mkdtempSync(join(tmpdir(), 'guard-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const [file, config] of Object.entries({
    ...configs,
    '10-podnet.conf': { name: 'podnet', type: 'bridge' },
  }))
    writeFileSync(join(folder, file), JSON.stringify(config));
  mkdirSync(join(folder, 'results'));
  writeFileSync(join(folder, 'results', cached), '');
  const runtime = { name: async () => name, readySandboxes: async () => [{ id: 'live' }] };
  const obstacle = await takeoverObstacle(folder, runtime, join(folder, 'results'));
  expect(obstacle ?? 'none').toContain(waits ? 'drain this node, then remove 00-multus.conf' : 'none');
});
