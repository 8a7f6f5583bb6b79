import type { ConfigFolder } from '../../cni/config-folder.ts';
import type { Pod } from '../../kube/core.ts';
import type { ContainerRuntime } from '../../kubelet/cri.ts';
import { type EventRecorder, podSubject } from '../../kube/events.ts';
import type { Informer } from '../../kube/informer.ts';
import { keyOf } from '../../kube/resource.ts';
import type { Settings } from '../../kinds/patchbay-config.ts';
import { ApiError } from '../../kube/transport.ts';
import type { Sandbox } from '../../model/attachment.ts';
import { Fault, messageOf } from '../../model/fault.ts';
import type { PodNetns } from '../../model/pod-netns.ts';
import type { Log } from '../../runtime/log.ts';
import { reportedIn } from '../../model/network-status.ts';
import { printable } from '../../model/text.ts';
import { WorkQueue } from '../../runtime/work-queue.ts';
import { adoptFromMultus, type AdoptionParts } from './multus.ts';
import { noPrimaryNetwork, primarySpec } from '../cni-verbs.ts';
import { PodSettings } from '../settings.ts';
import { type Reporter, sandboxesOf } from '../reporter.ts';
import { asksForNetworks, clusterDefaults, podRefOf, waitsForCondition } from '../wishes.ts';

export interface DiscoveryParts extends AdoptionParts {
  readonly pods: Informer<Pod>;
  readonly settings: Settings;
  readonly runtime: ContainerRuntime;
  readonly podNetns: PodNetns;
  readonly folder: ConfigFolder;
  readonly reporter: Reporter;
  readonly events: EventRecorder;
  readonly log: Log;
  readonly signal: AbortSignal;
}

const PRIMARY_INTERFACE = 'eth0';
const RESTART_MS = 10_000;

function wasMissed({ engine }: DiscoveryParts, pod: Pod): boolean {
  const { phase, podIP } = pod.status ?? {};
  const running = podIP && (phase === 'Running' || phase === 'Pending') && !pod.metadata.deletionTimestamp;
  if (!running || pod.spec.hostNetwork || sandboxesOf(engine, pod).length > 0) return false;
  return waitsForCondition(pod) || asksForNetworks(pod) || reportedIn(pod.metadata.annotations).length > 1;
}

async function findSandbox(runtime: ContainerRuntime, pod: Pod): Promise<Sandbox | undefined> {
  const ref = podRefOf(pod);
  const id = (await runtime.readySandboxes()).find(({ uid }) => uid === ref.uid)?.id;
  const netns = id && (await runtime.netnsOf(id));
  if (!id || !netns) return undefined;
  const args = {
    K8S_POD_NAMESPACE: ref.namespace,
    K8S_POD_NAME: ref.name,
    K8S_POD_INFRA_CONTAINER_ID: id,
    K8S_POD_UID: ref.uid,
  };
  return { id, netns, pod: ref, args: Object.entries(args) };
}

async function takeOn(parts: DiscoveryParts, pod: Pod): Promise<void> {
  const { engine, runtime, podNetns, folder, reporter, events } = parts;
  const sandbox = await findSandbox(runtime, pod);
  if (!sandbox || engine.record(sandbox.id)) return;
  const subject = podSubject(pod.metadata, pod.metadata.uid);
  const leave = (why: string): void => {
    const message = `${why}, and Patchbay leaves this Pod as it is; recreate the Pod to have it managed`;
    reporter.explain(sandbox.pod, { status: 'Unknown', reason: 'NotManaged', message: printable(message) });
  };
  try {
    if (await adoptFromMultus(parts, sandbox, PRIMARY_INTERFACE, pod)) {
      const message = 'Patchbay has taken over the interfaces that Multus made';
      return events.record(subject, { type: 'Normal', reason: 'Adopted', message });
    }
  } catch (error) {
    if (!(error instanceof Fault) || error instanceof ApiError) throw error;
    return leave(error.message);
  }
  // A tenant can forge the status, but only to have its own Pod left alone.
  const reported = reportedIn(pod.metadata.annotations).map((entry) => entry.interface);
  const foreign = (await podNetns.links(sandbox.netns))
    .map(({ name }) => name)
    .filter((name) => name !== PRIMARY_INTERFACE && reported.includes(name));
  if (foreign.length > 0) return leave(`neither Patchbay nor Multus has a record of ${foreign.join(', ')}`);
  if (!folder.lastPrimary) throw noPrimaryNetwork();
  const defaultNetworks = clusterDefaults(sandbox.pod.namespace, parts.settings.read(PodSettings));
  const primary = { spec: primarySpec(folder.lastPrimary, PRIMARY_INTERFACE), primary: true };
  await engine.adopt({ key: sandbox.id, origin: 'found', sandbox: { ...sandbox, defaultNetworks } }, [
    primary,
  ]);
  const cause = folder.bypassCause ?? "it started before Patchbay's CNI config was in place";
  const message = `the Pod started past Patchbay, and gets its networks now: ${cause}`;
  events.record(subject, { type: 'Warning', reason: 'StartedPastPatchbay', message });
}

/** Finds, through the CRI, running Pods that ask for networks and whose ADD never came to Patchbay. */
export function discoverMissedPods(parts: DiscoveryParts): void {
  const { pods, settings, log, signal } = parts;
  const queue = new WorkQueue({
    signal,
    concurrency: 2,
    work: async (key) => {
      await settings.whenLoaded();
      const [namespace, name = ''] = key.split('/');
      const pod = pods.get({ namespace, name });
      if (pod && wasMissed(parts, pod)) await takeOn(parts, pod);
    },
    onError: (pod, error, failures) => {
      if (failures === 1)
        log.warn({ pod, cause: messageOf(error) }, 'cannot find the sandbox of a running Pod; will retry');
    },
  });
  pods.onChange((_, pod) => pod && queue.add(keyOf(pod.metadata)));

  // Its next sandbox may start past Patchbay. By then a Pod that has merely finished says so.
  parts.engine.onReconciled(
    ({ record: { deleted, sandbox } }) => deleted && queue.addAfter(keyOf(sandbox.pod), RESTART_MS),
  );
  for (const { metadata } of pods.list()) queue.add(keyOf(metadata));
}
