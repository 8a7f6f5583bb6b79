import { once } from 'node:events';
import { expect, onTestFinished, test, vi } from 'vitest';
import { silentLog } from '../runtime/log.ts';
import { PODS } from './core.ts';
import { Informer } from './informer.ts';

const pod = (name) => ({ metadata: { name, uid: name, resourceVersion: '1' } });

function start(kube, log = silentLog) {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  return new Informer(kube, PODS, { log, signal: stop.signal });
}

test('a listener that throws costs no other listener an event, and does not break the watch', async () => {
  const kube = {
    list: vi.fn(async () => ({ items: [pod('a'), pod('b')], resourceVersion: '1' })),
    async *watch(_resource, _query, { signal }) {
      yield { resourceVersion: '2', deleted: false, object: pod('c') };
      await once(signal, 'abort');
    },
  };
  const log = { ...silentLog, warn: vi.fn(), error: vi.fn() };
  const informer = start(kube, log);
  const fail = () => {
    throw new Error('broken');
  };
  const seen = [];
  informer.onChange(fail);
  informer.onListed(fail);
  informer.onChange((_, after) => seen.push(after.metadata.name));
  informer.onListed(() => seen.push('listed'));

  await expect.poll(() => seen).toEqual(['a', 'b', 'listed', 'c']);
  expect(kube.list).toHaveBeenCalledOnce();
  expect(log.warn).not.toHaveBeenCalled();
  expect(log.error).toHaveBeenCalledTimes(4);
});

test('a watch that ends is resumed although the wall clock was set back an hour', async () => {
  onTestFinished(() => vi.useRealTimers());
  const watch = vi.fn(() => {
    vi.setSystemTime(Date.now() - 3_600_000);
    return [];
  });
  start({ list: async () => ({ items: [], resourceVersion: '1' }), watch });

  await expect.poll(() => watch.mock.calls.length, { timeout: 4000 }).toBeGreaterThan(1);
});
