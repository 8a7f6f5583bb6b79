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

interface Line {
  readonly written: unknown;
  readonly row: AttachmentRow;
  readonly selection: Selection;
}

function linesOf(pod: Pod): Line[] {
  const { fault } = wantedBy(pod);
  if (fault) throw new Fault(fault.reason, `${fault.message}; mend it with kubectl annotate first`);
  const rows = attachmentsOf(pod);
  return entriesIn(pod.metadata.annotations?.[NETWORKS_ANNOTATION] ?? '').flatMap((written, at) => {
    const row = rows[at];
    return row?.wanted ? { written, row, selection: row.wanted } : [];
  });
}

/** The entry with its identity spelled out and these keys replaced. Null removes a key. */
function rewritten({ written, row, selection }: Line, fields: JsonObject = {}): JsonObject {
  const namespace = selection.namespace === row.namespace ? null : selection.namespace;
  const stated = { name: selection.name, namespace, interface: row.interface, ...fields };
  const kept = Object.entries(isObject(written) ? written : {}).filter(
    ([key]) => !((standardKey(key) ?? key) in stated),
  );
  return Object.fromEntries([...Object.entries(stated).filter(([, value]) => value !== null), ...kept]);
}

/** In a form that Multus reads too: short where it was and still can be, and otherwise a list of objects. */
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
    /^[a-z0-9-]+ [\w.-]*$/.test(
      `${String(object['name'])} ${typeof object['interface'] === 'string' ? object['interface'] : ''}`,
    );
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

function findLine(pod: Pod, lines: readonly Line[], name: string): Line {
  const line = lines.find(({ row }) => row.interface === name);
  if (line) return line;
  const unasked = attachmentsOf(pod).some((row) => row.interface === name);
  const has = lines.map(({ row }) => `${row.interface} from ${row.network}`).join(', ') || 'none';
  const why = unasked
    ? `${name} comes from the cluster's default networks, not from its annotation`
    : `it asks for no ${quote(name)} (it has ${has})`;
  throw new Fault('InvalidArgument', `Pod ${pod.metadata.name}: ${why}`);
}

/** Entries without a name could otherwise take over the interface of another one on their network. */
function others(line: Line, networks: readonly Selection[]): unknown {
  const ambiguous =
    !line.selection.interface && networks.some((one) => qualifiedName(one) === line.row.network);
  return ambiguous ? rewritten(line) : line.written;
}

export function withAttached(pod: Pod, fields: JsonObject): Edit {
  const [lines, { namespace = '' }] = [linesOf(pod), pod.metadata];
  const used = attachmentsOf(pod).map((row) => row.interface);
  let number = 1;
  while (used.includes(`net${number}`)) number++;
  const asked = readSelection(fields, namespace, () => {});
  const after = { ...asked, interface: asked.interface ?? `net${number}` };
  const holder = lines.find(({ row }) => row.interface === after.interface);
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
  const entry = {
    ...fields,
    name: after.name,
    namespace: after.namespace === namespace ? undefined : after.namespace,
    interface: after.interface,
  };
  const set = Object.fromEntries(
    Object.entries(entry).filter(([, value]) => value !== undefined && value !== null),
  );
  return {
    annotation: textOf(pod, [...lines.map(({ written }) => written), set]),
    interface: after.interface,
    before: undefined,
    after,
  };
}

export function withDetached(pod: Pod, name: string): Edit {
  const lines = linesOf(pod);
  const { selection: before } = findLine(pod, lines, name);
  const staying = lines.filter(({ row }) => row.interface !== name).map((line) => others(line, [before]));
  return { annotation: textOf(pod, staying), interface: name, before, after: undefined };
}

export function withChanged(pod: Pod, name: string, fields: JsonObject): Edit {
  const [lines, { namespace = '' }] = [linesOf(pod), pod.metadata];
  const line = findLine(pod, lines, name);
  const { name: network, ...rest } = fields;
  const target =
    network === undefined ? line.selection : readSelection({ name: network }, namespace, () => {});
  const entry = rewritten({ ...line, selection: target }, rest);
  const after = readSelection(entry, namespace, () => {});
  const entries = lines.map((one) => (one === line ? entry : others(one, [line.selection, after])));
  return { annotation: textOf(pod, entries), interface: name, before: line.selection, after };
}
