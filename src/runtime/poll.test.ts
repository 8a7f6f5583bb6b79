import { expect, onTestFinished, test, vi } from 'vitest';
import { poll } from './poll.ts';

test('a long poll gives its answer, and prints no warning about listeners', async () => {
  const warn = vi.spyOn(process, 'emitWarning');
  onTestFinished(() => warn.mockRestore());
  let probes = 0;

  expect(await poll(10_000, () => ++probes === 30 && 'ready', 1)).toBe('ready');
  expect(warn).not.toHaveBeenCalled();
});

test('a poll gives up only after a probe that began once its time was over', async () => {
  const started = performance.now();
  let lastProbe = 0;
  const probe = () => {
    lastProbe = performance.now();
    return false;
  };

  expect(await poll(30, probe)).toBeUndefined();
  expect(lastProbe - started).toBeGreaterThanOrEqual(30);
});
