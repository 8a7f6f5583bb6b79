import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { UnrecordedLeases } from './unrecorded.ts';

vi.mock('node:fs', { spy: true });

function node() {
  const root = mkdtempSync(join(tmpdir(), 'leases-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  for (const network of ['blue', 'primary']) mkdirSync(join(root, network));
  const leases = new UnrecordedLeases({ locate: () => root, withLock: async (_, work) => work() });
  return {
    lease: (network, host, sandbox) =>
      writeFileSync(join(root, network, `10.0.0.${host}`), `${sandbox}\r\nnet1`),
    release: (sandbox) => leases.release(sandbox, 'primary'),
    left: (network) => readdirSync(join(root, network)),
  };
}

test("frees a sandbox's leases, also new ones, but not the primary's or one that has another owner by now", async () => {
  const { lease, release, left } = node();
  for (const [network, host] of [
    ['blue', 1],
    ['blue', 2],
    ['primary', 1],
  ])
    lease(network, host, 'lost');
  await release('another');
  lease('blue', 2, 'successor');
  lease('blue', 3, 'lost');
  await release('lost');
  expect([left('blue'), left('primary')]).toEqual([['10.0.0.2'], ['10.0.0.1']]);
});

test('the DELs after a reboot do not each read every lease', async () => {
  const { lease, release, left } = node();
  for (let host = 0; host < 250; host++) lease('blue', host, `s${host}`);
  vi.mocked(readFileSync).mockClear();
  await Promise.all(Array.from({ length: 150 }, (_, host) => release(`s${host}`)));
  for (let host = 150; host < 250; host++) await release(`s${host}`);
  expect(left('blue')).toEqual([]);
  expect(readFileSync).toHaveBeenCalledTimes(500);
});
