// What a Pod asks for beside what it reports, from its object alone. Pure.
import type { Pod } from '../../kube/core.ts';
import type { Condition } from '../../kube/resource.ts';
import { parseNetworksAnnotation } from '../../model/annotation.ts';
import { qualifiedName, type Selection } from '../../model/attachment.ts';
import { asFault, type Fault } from '../../model/fault.ts';
import { withoutPrefix } from '../../model/ip.ts';
import { NETWORKS_ANNOTATION, READY_CONDITION } from '../../model/names.ts';
import { nameInterfaces } from '../../model/interface-names.ts';
import { type Reported, reportedIn } from '../../model/network-status.ts';
import type { Column } from '../output.ts';

export interface AttachmentRow {
  readonly namespace: string;
  readonly pod: string;
  readonly node: string | undefined;
  readonly interface: string;
  readonly network: string;
  /** Absent where the annotation has no entry for it, as for a cluster-wide default network. */
  readonly wanted: Selection | undefined;
  readonly actual: Reported | undefined;
  /** `Attached`, `Pending`, or the reason that the agent gives. */
  readonly status: string;
  readonly ready: boolean;
  readonly message: string | undefined;
}

export function conditionOf({ status }: Pod): Condition | undefined {
  return status?.conditions?.find(({ type }) => type === READY_CONDITION);
}

export function isOver({ status }: Pod): boolean {
  return status?.phase === 'Succeeded' || status?.phase === 'Failed';
}

export function wantedBy({ metadata }: Pod): {
  selections: readonly Selection[];
  warnings: readonly string[];
  fault?: Fault;
} {
  try {
    return parseNetworksAnnotation(metadata.annotations?.[NETWORKS_ANNOTATION], metadata.namespace ?? '');
  } catch (error) {
    return { selections: [], warnings: [], fault: asFault(error) };
  }
}

/** What the condition says of single interfaces. Its reason is the first one's. */
function remarksOn(
  pod: Pod,
): { interface: string; name: string; message: string; reason: string; ready: boolean }[] {
  const { message: text = '', reason = '', status } = conditionOf(pod) ?? {};
  return text.split(/ \| (?=\S+ \(\S+\): )/).flatMap((part, at) => {
    const [, link, name = '', message = ''] = /^(\S+) \((\S+)\): (.*)/s.exec(part) ?? [];
    const outdated = message.startsWith('its network has been edited');
    const own = at === 0 ? reason : outdated ? 'Outdated' : 'Failed';
    return link ? { interface: link, name, message, reason: own, ready: status === 'True' || outdated } : [];
  });
}

export function satisfies({ ips = [], mac, defaultRoute }: Selection, actual: Reported): boolean {
  return (
    ips.every((ip) => actual.ips?.includes(withoutPrefix(ip))) &&
    (mac === undefined || mac === actual.mac) &&
    (defaultRoute === undefined ||
      (!!actual.gateway && defaultRoute.every((gateway) => actual.gateway?.includes(gateway))))
  );
}

export function attachmentsOf(pod: Pod): AttachmentRow[] {
  const { namespace = '', name, annotations } = pod.metadata;
  const { selections } = wantedBy(pod);
  const qualified = (text: string): string => (text.includes('/') ? text : `${namespace}/${text}`);
  const reported = reportedIn(annotations).filter((entry) => !entry.default && entry.interface !== 'eth0');
  const remarks = remarksOn(pod);
  const present = [...reported, ...remarks].map((entry) => {
    const [space = '', network = ''] = qualified(entry.name).split('/');
    const particular = selections.find(
      (one) =>
        qualifiedName(one) === qualified(entry.name) &&
        !one.interface &&
        (one.ips ?? one.mac) &&
        satisfies(one, entry),
    );
    return { interface: entry.interface ?? '', selection: particular ?? { namespace: space, name: network } };
  });
  const row = (link: string, network: string, wanted?: Selection): AttachmentRow => {
    const isIt = (entry: { interface?: string; name: string }): boolean =>
      entry.interface === link && qualified(entry.name) === network;
    const [actual, remark] = [reported.find(isIt), remarks.find(isIt)];
    // Multus sets no condition, and some plugins ignore what is asked.
    const whole = actual !== undefined && (!wanted || !conditionOf(pod) || satisfies(wanted, actual));
    const status = remark?.reason ?? (whole ? 'Attached' : 'Pending');
    const ready = remark?.ready ?? whole;
    return {
      namespace,
      pod: name,
      node: pod.spec.nodeName,
      interface: link,
      network,
      wanted,
      actual,
      status,
      ready,
      message: remark?.message,
    };
  };
  const names = nameInterfaces(selections, present);
  const rows = selections.map((selection, at) => row(names[at] ?? '', qualifiedName(selection), selection));
  for (const { interface: link, selection } of present) {
    const network = qualifiedName(selection);
    if (!rows.some((one) => one.interface === link && one.network === network)) rows.push(row(link, network));
  }
  return rows;
}

export const ATTACHMENT_COLUMNS: readonly Column<AttachmentRow>[] = [
  { title: 'POD', cell: ({ pod }) => pod },
  { title: 'INTERFACE', cell: (row) => row.interface },
  { title: 'NETWORK', cell: ({ network }) => network },
  { title: 'ADDRESSES', cell: ({ actual }) => actual?.ips?.join(',') },
  { title: 'STATUS', cell: ({ status, ready }) => ({ text: status, tone: ready ? 'green' : 'red' }) },
  { title: 'NODE', cell: ({ node }) => node, wide: true },
  { title: 'MAC', cell: ({ actual }) => actual?.mac, wide: true },
  { title: 'MTU', cell: ({ actual }) => actual?.mtu, wide: true },
  { title: 'GATEWAY', cell: ({ actual }) => actual?.gateway?.join(','), wide: true },
  { title: 'DEVICE', cell: ({ actual }) => actual?.['device-info']?.pci?.['pci-address'], wide: true },
];
