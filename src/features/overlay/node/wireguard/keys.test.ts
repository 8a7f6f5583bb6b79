import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { nodeKey } from './keys.ts';

vi.mock('node:fs/promises', { spy: true });

const owner = { node: 'w1', generation: '0/' };

function keyFile() {
  const folder = mkdtempSync(join(tmpdir(), 'patchbay-key-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return join(folder, 'overlay/key.json');
}

test('a key is private, and lasts until its generation changes', async () => {
  const file = keyFile();
  const key = await nodeKey(file, owner);
  expect(await nodeKey(file, owner)).toEqual(key);
  expect(await nodeKey(file, { ...owner, generation: '1/' })).not.toEqual(key);
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect(readdirSync(dirname(file))).toEqual(['key.json']);
});

test('a transient read error does not replace the key', async () => {
  const file = keyFile();
  const key = await nodeKey(file, owner);
  vi.mocked(readFile).mockRejectedValueOnce(Object.assign(new Error('EMFILE'), { code: 'EMFILE' }));
  await expect(nodeKey(file, owner)).rejects.toThrow('EMFILE');
  expect(await nodeKey(file, owner)).toEqual(key);
});
