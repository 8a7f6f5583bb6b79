// The lab for test files. A suite's set-up starts it once, and each file attaches to it.
import { afterAll, beforeAll, inject, onTestFinished } from 'vitest';
import { Cluster } from './cluster/cluster.ts';
import type { Namespace } from './cluster/namespace.ts';
import type {} from './suite.ts';

/** Call at the top of a file. Faults that the file leaves behind are undone after it. */
export function useCluster(): Cluster {
  const cluster = new Cluster(inject('lab'));
  afterAll(() => cluster.restore());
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
