// Kata and gVisor take a sandbox's links into a kernel of their own as it starts. A later link never reaches the
// workload, and what they do to the present ones looks like damage.
import * as z from 'zod';
import type { KubeClient } from '../kube/client.ts';
import { Metadata, type Resource } from '../kube/resource.ts';
import type { SandboxRecord } from '../model/record.ts';
import type { PodLookup } from './pod.ts';

const RuntimeClass = z.object({ metadata: Metadata, handler: z.string() });
const RUNTIME_CLASSES: Resource<z.infer<typeof RuntimeClass>> = {
  apiVersion: 'node.k8s.io/v1',
  kind: 'RuntimeClass',
  plural: 'runtimeclasses',
  schema: RuntimeClass,
};

function sandboxedRuntimeIn(name: string): string | undefined {
  if (/(^|[-.])kata/.test(name)) return 'Kata';
  return /(^|[-.])(gvisor|runsc)/.test(name) ? 'gVisor' : undefined;
}

/** Gives a sandbox's runtime, where it is one of those. The journal's last answer holds while the Pod is not known. */
export function sandboxedRuntimes(
  kube: KubeClient,
  lookup: PodLookup,
): (record: SandboxRecord) => Promise<string | undefined> {
  const handlers = new WeakMap<object, string>();
  return async ({ sandbox: { pod: ref }, sandboxedRuntime }) => {
    const name = lookup.cached(ref)?.spec.runtimeClassName;
    if (sandboxedRuntime !== undefined || name === undefined) return sandboxedRuntime;
    if (!handlers.has(ref)) {
      // Through an outage, or once the class is deleted, its name has to do.
      const found = await kube.get(RUNTIME_CLASSES, { name }).then(
        (one) => one?.handler ?? '',
        () => undefined,
      );
      if (found !== undefined) handlers.set(ref, found);
    }
    return sandboxedRuntimeIn(handlers.get(ref) ?? '') ?? sandboxedRuntimeIn(name);
  };
}
