import { expect, onTestFinished, test, vi } from 'vitest';
import { Fault } from '../model/fault.ts';
import { LinkChanges } from './link-changes.ts';
import { Retries } from './retries.ts';

test.for([
  ['is tried again at once if it came during the attempt', ['eth2'], ['veth0', 'eth1', 'veth1'], 2],
  ['backs off if it changed only before the attempt', ['eth1'], ['eth2'], 1],
])('work that lacks a link %s', async ([, before, during, expected]) => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const linkChanges = new LinkChanges();
  const retries = new Retries(linkChanges, () => {});
  let tries = 0;
  const work = async () => {
    tries++;
    for (const name of during) linkChanges.add(name);
    return { problem: { fault: new Fault('LinkNotFound', 'no eth1', { awaitsLink: 'eth1' }) } };
  };
  for (const name of before) linkChanges.add(name);
  await retries.attempt('add', work);
  await retries.attempt('add', work);
  expect(tries).toBe(expected);
});
