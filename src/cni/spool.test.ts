import { mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { silentLog } from '../runtime/log.ts';
import { drainSpool } from './spool.ts';

vi.mock('node:fs/promises', { spy: true });

const DEL = 'patchbay/1\0/opt/cni/bin/patchbay\0CNI_COMMAND=DEL\0CNI_CONTAINERID=abc\0CNI_IFNAME=eth0\0\0{}';

async function drain(content) {
  const folder = mkdtempSync(join(tmpdir(), 'spool-'));
  const running = new AbortController();
  onTestFinished(() => {
    running.abort();
    rmSync(folder, { recursive: true });
  });
  writeFileSync(join(folder, 'one.del'), content);
  const deleted = [];
  await drainSpool(folder, async ({ containerId }) => void deleted.push(containerId), {
    log: silentLog,
    signal: running.signal,
  });
  return () => [deleted, readdirSync(folder)];
}

test('a spooled DEL that meets a read error is carried out later', async () => {
  vi.mocked(readFile).mockRejectedValueOnce(Object.assign(new Error('EIO: i/o error'), { code: 'EIO' }));
  const state = await drain(DEL);
  expect(state()).toEqual([[], ['one.del']]);
  await expect.poll(state, { timeout: 10_000 }).toEqual([['abc'], []]);
});

test('one that is not a request is set aside', async () => {
  expect((await drain('nonsense'))()).toEqual([[], ['one.del.damaged']]);
});
