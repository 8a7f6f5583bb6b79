// Asks the sources of desired state, and plans.
import { type AttachmentSpec, deviceKey } from '../model/attachment.ts';
import type { DesiredState, DesiredStateSource } from '../model/desired-state.ts';
import { asFault, Fault } from '../model/fault.ts';
import { sameNetwork } from '../model/interface-names.ts';
import { MAX_ATTACHMENTS } from '../model/limits.ts';
import { type Entry, type Plan, plan } from '../model/plan.ts';
import type { AttachmentRecord, SandboxRecord } from '../model/record.ts';
import { addressesOf } from '../model/status.ts';
import { AttachmentFault, problemOf } from './problem.ts';

/** An adopted Pod keeps what its annotation lacked as default networks. One that proves to be a guest's is listed twice. */
function withoutSuperseded(entries: readonly Entry[]): Entry[] {
  const guests = entries.map(({ selection }) => selection).filter(({ guest }) => guest);
  return entries.filter(
    ({ selection }) =>
      selection.guest ??
      !guests.some((one) => one.interface === selection.interface && sameNetwork(one, selection)),
  );
}

/** All sources' entries, in the sources' order. Undefined while any source's part is unknown. */
export async function readDesiredState(
  sources: readonly DesiredStateSource[],
  { origin, sandbox }: SandboxRecord,
  starting: boolean,
): Promise<DesiredState | Fault | undefined> {
  if (origin === 'delegate' || sources.length === 0) return undefined;
  let parts;
  try {
    parts = await Promise.all(sources.map((source) => source(sandbox, starting)));
  } catch (error) {
    return asFault(error);
  }
  if (!parts.every((part) => part !== undefined)) return undefined;
  const entries = withoutSuperseded(parts.flatMap((part) => part.entries));
  if (entries.length > MAX_ATTACHMENTS)
    return new Fault(
      'LimitExceeded',
      `${entries.length} networks are over the limit of ${MAX_ATTACHMENTS} a Pod`,
    );
  return { entries, warnings: parts.flatMap((part) => part.warnings) };
}

/** `primary` keeps its device. `liveUpdate` names a network whose edit is to be applied. */
export function planFor(
  { entries }: DesiredState,
  present: readonly AttachmentRecord[],
  options: { readonly primary?: AttachmentSpec; readonly liveUpdate?: string },
): Plan {
  const { primary, liveUpdate } = options;
  const reserved = primary?.device && deviceKey(primary.network, primary.device);
  const offered = entries.map((entry) => {
    const { network, devices } = entry;
    if (!reserved || network instanceof Fault) return entry;
    return { ...entry, devices: devices?.filter((device) => deviceKey(network, device) !== reserved) };
  });
  const existing = present.map((record) => ({
    spec: record.spec,
    addresses: addressesOf(record),
    stale: record.shortOfAddresses,
  }));
  return plan(offered, existing, liveUpdate);
}

/** All that a starting sandbox gets: what its CNI call names, then the plan. Any problem is fatal. */
export function startingSpecs(own: AttachmentSpec, planned: Plan | undefined): AttachmentSpec[] {
  if (planned?.problems[0]) throw new AttachmentFault(planned.problems[0]);
  const others = planned?.changes.flatMap(({ arriving }) => arriving) ?? [];
  if (others.some((spec) => spec.interface === own.interface))
    throw new Fault('NotAllowed', `the interface ${own.interface} is the Pod's own; choose another name`);
  return [own, ...others];
}

/** The plan with each of its changes as a problem, for a sandbox whose runtime has taken its links over. */
export function refusingChanges(planned: Plan, present: readonly AttachmentRecord[], runtime: string): Plan {
  const fault = new Fault(
    'SandboxedRuntime',
    `under ${runtime} a running Pod's interfaces cannot change; recreate the Pod`,
  );
  const refused = planned.changes.flatMap(({ leaving, arriving }) =>
    arriving.length > 0
      ? arriving
      : present.map(({ spec }) => spec).filter((spec) => leaving.includes(spec.interface)),
  );
  return {
    ...planned,
    changes: [],
    problems: [...planned.problems, ...refused.map((spec) => problemOf(spec, fault))],
  };
}
