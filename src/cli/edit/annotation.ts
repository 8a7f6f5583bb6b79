// Edits of a Pod's annotation that leave every other entry as it was written. Pure.
import type { Pod } from '../../kube/core.ts';
import { entriesIn, parseNetworksAnnotation } from '../../model/annotation.ts';
import { qualifiedName, type Selection } from '../../model/attachment.ts';
import { Fault } from '../../model/fault.ts';
import { NETWORKS_ANNOTATION } from '../../model/names.ts';
import { sameRequest } from '../../model/interface-names.ts';
import { isObject, type JsonObject } from '../../model/schema.ts';
import { readSelection, standardKey } from '../../model/selection.ts';
import { quote } from '../../model/text.ts';
import { type AttachmentRow, attachmentsOf, wantedBy } from '../cluster/attachments.ts';

export interface Edit {
  /** The new annotation, or null for none. */
  readonly annotation: string | null;
  readonly interface: string;
  readonly before: Selection | undefined;
  readonly after: Selection | undefined;
}

interface Entry {
  readonly written: unknown;
  readonly row: AttachmentRow;
  readonly selection: Selection;
}

function entriesOf(pod: Pod): Entry[] {
  const { fault } = wantedBy(pod);
  if (fault) throw new Fault(fault.reason, `${fault.message}; fix it with kubectl annotate first`);
  const rows = attachmentsOf(pod);
  return entriesIn(pod.metadata.annotations?.[NETWORKS_ANNOTATION] ?? '').flatMap((written, at) => {
    const row = rows[at];
    return row?.wanted ? { written, row, selection: row.wanted } : [];
  });
}

/** The entry as an object with its network and interface name explicit, and these fields set. Null removes a key. */
function rewritten({ written, row, selection }: Entry, fields: JsonObject = {}): JsonObject {
  const namespace = selection.namespace === row.namespace ? null : selection.namespace;
  const stated = { name: selection.name, namespace, interface: row.interface, ...fields };
  const kept = Object.entries(isObject(written) ? written : {}).filter(
    ([key]) => !((standardKey(key) ?? key) in stated),
  );
  return Object.fromEntries([...Object.entries(stated).filter(([, value]) => value !== null), ...kept]);
}

/** Keeps the comma-separated form if the annotation had it and the entries fit it, and otherwise writes JSON. Multus reads both. */
function textOf(pod: Pod, entries: readonly unknown[]): string | null {
  if (entries.length === 0) return null;
  const { namespace = '', annotations } = pod.metadata;
  const { selections } = parseNetworksAnnotation(JSON.stringify(entries), namespace);
  const identityOf = (one: Selection) => ({
    name: one.name,
    namespace: one.namespace === namespace ? undefined : one.namespace,
    interface: one.interface,
  });
  const objects = selections.map((selection, at) =>
    isObject(entries[at]) ? entries[at] : identityOf(selection),
  );
  const isShort = (object: JsonObject): boolean =>
    Object.keys(object).every((key) => ['name', 'namespace', 'interface'].includes(key)) &&
    /^[a-z0-9-]+$/.test(String(object['name'])) &&
    (typeof object['interface'] !== 'string' || /^[\w.-]*$/.test(object['interface']));
  if (/[[{]/.test(annotations?.[NETWORKS_ANNOTATION] ?? '') || !objects.every(isShort))
    return JSON.stringify(objects);
  return selections
    .map(identityOf)
    .map(
      (one) =>
        `${one.namespace ? `${one.namespace}/` : ''}${one.name}${one.interface ? `@${one.interface}` : ''}`,
    )
    .join(',');
}

function findEntry(pod: Pod, entries: readonly Entry[], name: string): Entry {
  const entry = entries.find(({ row }) => row.interface === name);
  if (entry) return entry;
  const isDefault = attachmentsOf(pod).some((row) => row.interface === name);
  const has = entries.map(({ row }) => `${row.interface} from ${row.network}`).join(', ') || 'none';
  const why = isDefault
    ? `${name} comes from the cluster's default networks, not from its annotation`
    : `it asks for no ${quote(name)} (it has ${has})`;
  throw new Fault('InvalidArgument', `Pod ${pod.metadata.name}: ${why}`);
}

/** Pins the name of an unnamed entry on an edited network, which could otherwise take over the edited entry's interface. */
function pinned(entry: Entry, networks: readonly Selection[]): unknown {
  const ambiguous =
    !entry.selection.interface && networks.some((one) => qualifiedName(one) === entry.row.network);
  return ambiguous ? rewritten(entry) : entry.written;
}

export function withAttached(pod: Pod, fields: JsonObject): Edit {
  const entries = entriesOf(pod);
  const { namespace = '' } = pod.metadata;
  const used = attachmentsOf(pod).map((row) => row.interface);
  let number = 1;
  while (used.includes(`net${number}`)) number++;
  const asked = readSelection(fields, namespace, () => {});
  const after = { ...asked, interface: asked.interface ?? `net${number}` };
  const holder = entries.find(({ row }) => row.interface === after.interface);
  const unchanged = pod.metadata.annotations?.[NETWORKS_ANNOTATION] ?? null;
  if (holder && sameRequest(holder.selection, after))
    return {
      annotation: unchanged,
      interface: after.interface,
      before: holder.selection,
      after: holder.selection,
    };
  if (used.includes(after.interface))
    throw new Fault(
      'InterfaceInUse',
      `Pod ${pod.metadata.name} has ${after.interface} already; choose another name, or use "patchbay set"`,
    );
  const request = {
    ...fields,
    name: after.name,
    namespace: after.namespace === namespace ? undefined : after.namespace,
    interface: after.interface,
  };
  const added = Object.fromEntries(
    Object.entries(request).filter(([, value]) => value !== undefined && value !== null),
  );
  return {
    annotation: textOf(pod, [...entries.map(({ written }) => written), added]),
    interface: after.interface,
    before: undefined,
    after,
  };
}

export function withDetached(pod: Pod, name: string): Edit {
  const entries = entriesOf(pod);
  const { selection: before } = findEntry(pod, entries, name);
  const staying = entries.filter(({ row }) => row.interface !== name).map((entry) => pinned(entry, [before]));
  return { annotation: textOf(pod, staying), interface: name, before, after: undefined };
}

export function withChanged(pod: Pod, name: string, fields: JsonObject): Edit {
  const entries = entriesOf(pod);
  const { namespace = '' } = pod.metadata;
  const entry = findEntry(pod, entries, name);
  const { name: network, ...rest } = fields;
  const target =
    network === undefined ? entry.selection : readSelection({ name: network }, namespace, () => {});
  const changed = rewritten({ ...entry, selection: target }, rest);
  const after = readSelection(changed, namespace, () => {});
  const edited = entries.map((one) => (one === entry ? changed : pinned(one, [entry.selection, after])));
  return { annotation: textOf(pod, edited), interface: name, before: entry.selection, after };
}
