// The lab for test files. A suite's set-up starts it once, and each file attaches to it.
import { afterAll, beforeAll, inject, onTestFinished } from 'vitest';
import { Cluster } from './cluster/cluster.ts';
import type { Namespace } from './cluster/namespace.ts';
import type { Worker } from './cluster/worker.ts';
import type {} from './suite.ts';

/** A bridge outlives its Pods, and its gateway address would be in the way of the next file's ranges. */
async function deleteBridges(worker: Worker): Promise<void> {
  for (const { ifname, linkinfo } of await worker.links()) {
    if (linkinfo?.info_kind === 'bridge' && ifname.startsWith('br-'))
      await worker.ip('link', 'del', 'dev', ifname);
  }
}

/** Call at the top of a file. After it, its faults are undone and the bridges that its networks made are deleted. */
export function useCluster(): Cluster {
  const cluster = new Cluster(inject('lab'));
  afterAll(async () => {
    await cluster.restore();
    await Promise.all([cluster.controllersReady(), ...cluster.workers.map(deleteBridges)]);
  });
  return cluster;
}

/** A namespace for the whole file or `describe` block. */
export function useNamespace(cluster: Cluster, name?: string): Namespace {
  const namespace = cluster.namespace(name);
  beforeAll(() => namespace.create());
  afterAll(() => cluster.restore().then(() => namespace.delete()));
  return namespace;
}

/** A namespace for the running test. When the test ends, its faults are undone and the namespace is deleted. */
export function testNamespace(cluster: Cluster, name?: string): Promise<Namespace> {
  const namespace = cluster.namespace(name);
  onTestFinished(() => cluster.restore().then(() => namespace.delete()));
  return namespace.create();
}
