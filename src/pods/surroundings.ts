import { setTimeout as sleep } from 'node:timers/promises';
import type { Surroundings } from '../engine/parts.ts';
import type { Node, Pod } from '../kube/core.ts';
import type { ContainerRuntime } from '../kubelet/cri.ts';
import { type EventRecorder, podSubject } from '../kube/events.ts';
import type { Informer } from '../kube/informer.ts';
import { asFault } from '../model/fault.ts';
import { isOn, PAUSE_REPAIR_ANNOTATION } from '../model/names.ts';
import type { Meters } from './metrics.ts';
import type { Resolver } from './resolver.ts';

export interface SurroundingParts {
  /** Both are absent in delegate mode. */
  readonly resolver?: Resolver;
  readonly pods?: Informer<Pod>;
  readonly nodes: Informer<Node>;
  readonly runtime: ContainerRuntime;
  readonly events: EventRecorder;
  readonly meters: Meters;
}

const FIRST_LOOK_MS = 3000;

/** The cluster, as the engine sees it. */
export function clusterSurroundings({
  resolver,
  pods,
  nodes,
  runtime,
  events,
  meters,
}: SurroundingParts): Surroundings {
  // A pause that was set while no agent ran must be read before the first repair.
  const firstLook = Promise.race([
    Promise.all([nodes.whenLoaded(), pods?.whenLoaded()]),
    sleep(FIRST_LOOK_MS, undefined, { ref: false }),
  ]);
  return {
    wanted: (record) => firstLook.then(() => resolver?.wanted(record)),
    pausedBy({ sandbox, pausedBy }) {
      if (!nodes.loaded || pods?.loaded === false) return pausedBy;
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
    measure(work, since, fault) {
      if (fault) meters.liveFailures.inc({ work, reason: fault.reason });
      else meters.liveWork.observe({ work }, (performance.now() - since) / 1000);
    },
    notify({ sandbox: { pod } }, notice) {
      if (pod.name) events.record(podSubject(pod, resolver?.podOf(pod)?.metadata.uid ?? pod.uid), notice);
    },
  };
}
