import { expect, onTestFinished, test, vi } from 'vitest';
import { protectedAddressLookup } from './overlap.ts';

test('the Nodes are listed once a minute, whatever the wall clock does', async () => {
  vi.useFakeTimers({ toFake: ['Date', 'performance'] });
  onTestFinished(() => vi.useRealTimers());
  const list = vi.fn(async () => ({ items: [] }));
  const lookup = protectedAddressLookup({ list }, async () => new URL('https://127.0.0.1'));
  await lookup();
  vi.setSystemTime(Date.now() - 3_600_000);
  vi.advanceTimersByTime(59_000);
  await lookup();
  expect(list).toHaveBeenCalledTimes(1);
  vi.advanceTimersByTime(1000);
  await lookup();
  expect(list).toHaveBeenCalledTimes(2);
});
