import { expect, test } from 'vitest';
import { silentLog } from '../runtime/log.ts';
import { MetricsReaders } from './metrics-readers.ts';

function setUp() {
  const world = { now: 0, api: 'up', readers: ['prometheus'], requests: 0 };
  const kube = {
    async post(path, { spec }) {
      world.requests++;
      if (world.api === 'down') throw new Error('refused');
      if (world.api === 'frozen') await new Promise(() => {});
      if (!path.endsWith('tokenreviews')) return { status: { allowed: world.readers.includes(spec.user) } };
      return {
        status: spec.token.startsWith('junk')
          ? { user: {} }
          : { authenticated: true, user: { username: spec.token } },
      };
    },
  };
  const clock = { now: () => world.now, after: (_, callback) => setImmediate(() => callback()) };
  const readers = new MetricsReaders(kube, clock, silentLog);
  return { world, statusOf: async (token) => (await readers.refusalOf(token))?.status ?? 200 };
}

test('a reader whose right is withdrawn is refused within five minutes', async () => {
  const { world, statusOf } = setUp();
  expect([await statusOf('prometheus'), await statusOf('prometheus'), world.requests]).toEqual([200, 200, 2]);
  Object.assign(world, { now: 300_000, readers: [] });
  expect(await statusOf('prometheus')).toBe(403);
  world.api = 'down';
  expect(await statusOf('prometheus')).toBe(503);
});

test.for(['down', 'frozen'])('a known reader is served while the API server is %s', async (api) => {
  const { world, statusOf } = setUp();
  await statusOf('prometheus');
  Object.assign(world, { now: 3_600_000, api });
  expect(await statusOf('prometheus')).toBe(200);
});

test('many unknown tokens neither load the API server nor lock a known reader out', async () => {
  const { world, statusOf } = setUp();
  await statusOf('prometheus');
  Object.assign(world, { now: 300_000, requests: 0 });
  const statuses = await Promise.all(Array.from({ length: 1000 }, (_, at) => statusOf(`junk-${at}`)));
  expect([world.requests, ...new Set(statuses)]).toEqual([10, 401, 429]);
  expect(await statusOf('prometheus')).toBe(200);
});
