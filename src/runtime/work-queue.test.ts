import { expect, onTestFinished, test, vi } from 'vitest';
import { WorkQueue } from './work-queue.ts';

test('a long queue of work that waits for nothing still lets the event loop turn', async () => {
  let time = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => time);
  onTestFinished(() => clock.mockRestore());
  const done = [];
  const work = async (key) => {
    time++;
    done.push(key);
  };
  const queue = new WorkQueue({ work, onError: () => {}, signal: new AbortController().signal });
  const keys = Array.from({ length: 1000 }, (_, key) => String(key));
  for (const key of keys) queue.add(key);
  let most = 0;
  while (done.length < keys.length) {
    const before = done.length;
    await new Promise(setImmediate);
    most = Math.max(most, done.length - before);
  }
  expect(done).toEqual(keys);
  expect(most).toBeLessThan(20);
});
