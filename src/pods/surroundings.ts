import type { Surroundings } from '../engine/parts.ts';
import type { Node } from '../kube/core.ts';
import type { ContainerRuntime } from '../kube/cri.ts';
import { type EventRecorder, podSubject } from '../kube/events.ts';
import type { Informer } from '../kube/informer.ts';
import { asFault } from '../model/fault.ts';
import { isOn, PAUSE_REPAIR_ANNOTATION } from '../model/names.ts';
import type { Resolver } from './resolver.ts';

export interface SurroundingParts {
  /** Absent in delegate mode. */
  readonly resolver: Resolver | undefined;
  readonly nodes: Informer<Node>;
  readonly runtime: ContainerRuntime;
  readonly events: EventRecorder;
}

/** The cluster, as the engine sees it. */
export function clusterSurroundings({ resolver, nodes, runtime, events }: SurroundingParts): Surroundings {
  return {
    wanted: async (record) => resolver?.wanted(record),
    pausedBy({ sandbox }) {
      const holders = { Node: nodes.list()[0], Pod: resolver?.podOf(sandbox.pod) };
      const [kind] =
        Object.entries(holders).find(([, object]) =>
          isOn(object?.metadata.annotations?.[PAUSE_REPAIR_ANNOTATION]),
        ) ?? [];
      return kind && `the ${kind}'s annotation ${PAUSE_REPAIR_ANNOTATION}`;
    },
    async hasEnded({ sandbox }) {
      try {
        return !(await runtime.readySandboxes()).some(({ id }) => id === sandbox.id);
      } catch (error) {
        // With no runtime to ask, the missing namespace has to be believed.
        if (asFault(error).reason === 'RuntimeUnavailable') return true;
        throw error;
      }
    },
    notify({ sandbox: { pod } }, notice) {
      if (pod.name) events.record(podSubject(pod, resolver?.podOf(pod)?.metadata.uid ?? pod.uid), notice);
    },
  };
}
