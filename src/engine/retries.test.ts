import { expect, test } from 'vitest';
import { Fault } from '../model/fault.ts';
import { LinkEventLog, Retries } from './retries.ts';

test.for([
  ['is tried again at once if it came during the attempt', ['eth2'], ['veth0', 'eth1', 'veth1'], 2],
  ['backs off if it changed only before the attempt', ['eth1'], ['eth2'], 1],
])('work that lacks a link %s', async ([, before, during, expected]) => {
  const linkEvents = new LinkEventLog();
  const retries = new Retries({ now: () => 0 }, linkEvents, () => {});
  let tries = 0;
  const work = async () => {
    tries++;
    for (const name of during) linkEvents.add(name);
    return { problem: { fault: new Fault('LinkNotFound', 'no eth1', { awaitsLink: 'eth1' }) } };
  };
  for (const name of before) linkEvents.add(name);
  await retries.attempt('add', work);
  await retries.attempt('add', work);
  expect(tries).toBe(expected);
});
