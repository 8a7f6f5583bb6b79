// Works out whose sandbox an ADD is for, and what its primary network is.
import { setTimeout as sleep } from 'node:timers/promises';
import type { ConfigFolder } from '../cni/config-folder.ts';
import type { CniRequest } from '../cni/protocol.ts';
import type { Start } from '../engine/inputs.ts';
import { AttachmentFault } from '../engine/problem.ts';
import type { Settings } from '../kinds/patchbay-config.ts';
import type { AttachmentSpec, PodRef, Sandbox } from '../model/attachment.ts';
import { asFault, Fault } from '../model/fault.ts';
import { type Entry, plan } from '../model/plan.ts';
import type { PodLookup } from './pod.ts';
import { primarySpec, runtimeConfigOf, sandboxOf } from './request.ts';
import { clusterDefaults, type Resolver } from './resolver.ts';
import { PodSettings } from './settings.ts';

export interface PodStartDeps {
  readonly settings: Settings;
  readonly lookup: PodLookup;
  readonly resolver: Resolver;
  readonly folder: ConfigFolder;
}

const SETTINGS_WAIT_MS = 3000;

/** Whether the Pod may start on its primary network alone, and get the others once this fault is over. */
function mayStartDespite(settings: Settings, pod: PodRef, { reason }: Fault): boolean {
  // The kubelet gives a static Pod a hash for a UID, and may start it before its mirror exists.
  if (reason === 'PodNotFound') return /^[0-9a-f]{32}$/.test(pod.uid);
  return (
    reason === 'ApiUnavailable' && settings.read(PodSettings).primaryOnlyNamespaces.includes(pod.namespace)
  );
}

function specOf(entry: Entry): AttachmentSpec | undefined {
  const { changes, problems } = plan([entry], []);
  if (problems[0]) throw new AttachmentFault(problems[0]);
  return changes[0]?.arriving[0];
}

export async function resolveStart(
  { settings, lookup, resolver, folder }: PodStartDeps,
  request: CniRequest,
): Promise<{ sandbox: Sandbox; start: Start }> {
  let sandbox = sandboxOf(request);
  const { pod: given } = sandbox;
  const onPrimary = (override?: AttachmentSpec): AttachmentSpec => ({
    ...(override ?? primarySpec(folder.primary, request.ifName)),
    runtimeConfig: runtimeConfigOf(request),
    primary: true,
  });
  // A container that is no Pod has no annotation to read.
  if (!given.name) return { sandbox, start: { spec: onPrimary(), alone: true } };
  if (!settings.known)
    await Promise.race([settings.whenLoaded(), sleep(SETTINGS_WAIT_MS, undefined, { ref: false })]);
  sandbox = { ...sandbox, defaultNetworks: clusterDefaults(given.namespace, settings.read(PodSettings)) };
  const despite = (fault: Fault): boolean => mayStartDespite(settings, given, fault);
  try {
    if (!settings.known)
      throw new Fault('ApiUnavailable', 'the agent has not yet been able to read the PatchbayConfig');
    const { pod, ref } = await lookup.identify(given);
    sandbox = { ...sandbox, pod: ref };
    const override = await resolver.defaultNetworkOverride(pod, ref, request.ifName);
    return { sandbox, start: { spec: onPrimary(override && specOf(override)), mayStartDespite: despite } };
  } catch (error) {
    if (despite(asFault(error))) return { sandbox, start: { spec: onPrimary(), alone: true } };
    throw error;
  }
}
