// The guest for test files. The suite's set-up boots it once, and each file attaches to it.
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { useCluster } from '../fixture.ts';
import { Guest } from './guest.ts';
import type { GuestNamespace } from './namespace.ts';

/** Call at the top of a file. After the file, the agent runs and the PatchbayConfig is empty. */
export function useGuest(): Guest {
  const guest = new Guest(useCluster());
  afterAll(() => guest.agent.start().then(() => guest.configure({})));
  return guest;
}

/** A namespace for the whole file or `describe` block. */
export function useNamespace(guest: Guest, name?: string): GuestNamespace {
  const namespace = guest.namespace(name);
  beforeAll(() => namespace.create());
  afterAll(() => guest.agent.start().then(() => namespace.delete()));
  return namespace;
}

/** A namespace for the running test. When the test ends, the agent runs and the namespace's Pods are torn down. */
export function testNamespace(guest: Guest, name?: string): Promise<GuestNamespace> {
  const namespace = guest.namespace(name);
  onTestFinished(() => guest.agent.start().then(() => namespace.delete()));
  return namespace.create();
}
