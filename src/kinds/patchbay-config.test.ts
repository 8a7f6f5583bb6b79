import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import * as z from 'zod';
import { silentLog } from '../runtime/log.ts';
import { Settings } from './patchbay-config.ts';

vi.mock('node:fs', async (original) => {
  const fs = await original();
  return { ...fs, readFileSync: vi.fn(fs.readFileSync) };
});

const Spec = z.object({ paused: z.boolean().optional() });
const unreachable = { list: () => new Promise(() => {}) };

function start(kube, copy) {
  const folder = mkdtempSync(join(tmpdir(), 'settings-'));
  const stop = new AbortController();
  onTestFinished(() => {
    stop.abort();
    rmSync(folder, { recursive: true });
  });
  const copyFile = join(folder, 'settings.json');
  writeFileSync(copyFile, JSON.stringify({ version: 1, spec: copy }));
  return { settings: new Settings(kube, { log: silentLog, signal: stop.signal, copyFile }), copyFile };
}

test('the copy serves at once while the API server is unreachable', () => {
  expect(start(unreachable, { paused: true }).settings.read(Spec)).toEqual({ paused: true });
});

test('a copy that could not be read is read again', async () => {
  vi.mocked(readFileSync).mockImplementationOnce(() => {
    throw Object.assign(new Error('too many open files'), { code: 'EMFILE' });
  });
  const { settings } = start(unreachable, { paused: true });
  expect(settings.known).toBe(false);

  await new Promise((resolve) => settings.onChange(resolve));
  expect(settings.read(Spec)).toEqual({ paused: true });
});

test('a change reaches the copy, and the listeners after one that throws', async () => {
  const config = { metadata: { name: 'default', uid: 'u', resourceVersion: '1' }, spec: { paused: false } };
  const kube = { list: async () => ({ items: [config], resourceVersion: '1' }), watch: () => [] };
  const { settings, copyFile } = start(kube, { paused: true });
  const later = vi.fn();
  settings.onChange(() => {
    throw new Error('broken');
  });
  settings.onChange(later);

  await settings.whenLoaded();
  expect(later).toHaveBeenCalledOnce();
  expect(JSON.parse(readFileSync(copyFile, 'utf8'))).toEqual({ version: 1, spec: { paused: false } });
});
