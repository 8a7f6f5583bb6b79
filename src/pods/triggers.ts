// The reasons to look at a sandbox again.
import type { Engine } from '../engine/engine.ts';
import type { Nad, Node, Pod } from '../kube/core.ts';
import type { Informer } from '../kube/informer.ts';
import { keyOf, type Metadata } from '../kube/resource.ts';
import type { Settings } from '../kinds/patchbay-config.ts';
import type { Host } from '../linux/host.ts';
import { isUplink } from '../linux/host-links.ts';
import { namespaceId, watchLinks } from '../linux/link-events.ts';
import { findLink } from '../linux/links.ts';
import { qualifiedName } from '../model/attachment.ts';
import { NETWORKS_ANNOTATION, PAUSE_REPAIR_ANNOTATION } from '../model/names.ts';
import type { SandboxRecord } from '../model/record.ts';
import { sandboxesOf } from './pod.ts';
import type { Resolver } from './resolver.ts';
import { sweep } from './sweep.ts';
import type { Log } from '../runtime/log.ts';

function differs(before: Metadata | undefined, after: Metadata | undefined, annotation: string): boolean {
  return before?.annotations?.[annotation] !== after?.annotations?.[annotation];
}

export function followAnnotations(
  engine: Engine,
  watched: { pods: Informer<Pod>; nads: Informer<Nad>; resolver: Resolver; onEdit: () => void },
): void {
  const { pods, nads, resolver, onEdit } = watched;
  pods.onChange((before, after) => {
    // CRI-O sends Patchbay no DEL for a Pod that started without it. A reconcile finds that its namespace is gone.
    if (before && !after) for (const { key } of sandboxesOf(engine, before)) engine.wake(key);
    if (!after) return;
    const edited = !before || differs(before.metadata, after.metadata, NETWORKS_ANNOTATION);
    const paused = differs(before?.metadata, after.metadata, PAUSE_REPAIR_ANNOTATION);
    // A new address means a new sandbox, and perhaps an old one whose DEL bypassed Patchbay.
    const moved = before?.status?.podIP !== undefined && before.status.podIP !== after.status?.podIP;
    if (!edited && !paused && !moved) return;
    if (before && edited) onEdit();
    for (const { key } of sandboxesOf(engine, after)) {
      if (paused) engine.checkLinks(key);
      else if (before && edited) engine.followEdit(key);
      else engine.wake(key);
    }
  });
  nads.onChange((before, after) => {
    const nad = after ?? before;
    if (!nad) return;
    const name = keyOf(nad.metadata);
    for (const { key, sandbox } of engine.records()) if (resolver.asksFor(sandbox, name)) engine.wake(key);
  });
}

/** A grant may go whatever the Pod's annotation says, and in delegate mode too. */
export function followGrants(engine: Engine, nads: Informer<Nad>, settings: Settings): void {
  const wakeAll = (): void => {
    for (const { key } of engine.records()) engine.wake(key, { resetBackoff: true });
  };
  nads.onChange((_, nad) => {
    if (!nad) return;
    const name = keyOf(nad.metadata);
    for (const { key, attachments } of engine.records())
      if (attachments.some(({ spec }) => qualifiedName(spec.network) === name)) engine.wake(key);
  });
  nads.onListed(wakeAll);
  settings.onChange(wakeAll);
  void settings.whenLoaded().then(wakeAll);
}

/** A Pod's link events reach the host's socket with the ID of its namespace. */
function indexByNamespaceId(engine: Engine, host: Host): (id: number) => SandboxRecord[] {
  const ids = new Map<string, number | undefined>();
  const keysById = new Map<number | undefined, Set<string>>();
  engine.onReconciled(({ record: { key, sandbox, attachments, deleted }, ended }) => {
    if (deleted || ended) {
      keysById.get(ids.get(key))?.delete(key);
      ids.delete(key);
    } else if (!ids.has(key) && attachments.some(({ spec }) => !spec.primary)) {
      const id = namespaceId(host, sandbox.netns);
      ids.set(key, id);
      keysById.set(id, (keysById.get(id) ?? new Set<string>()).add(key));
    }
  });
  return (id) => [...(keysById.get(id) ?? [])].flatMap((key) => engine.record(key) ?? []);
}

/** Netlink events drive repair. The sweep behind them finds what no event tells, such as a namespace that went. */
export function followKernel(
  engine: Engine,
  context: {
    host: Host;
    nodes: Informer<Node>;
    onHostLink: (index?: number) => void;
    log: Log;
    signal: AbortSignal;
  },
): void {
  const { host, nodes, onHostLink, log, signal } = context;
  const checkAll = (): void => {
    for (const { key } of engine.records()) engine.checkLinks(key);
  };
  const recordsIn = indexByNamespaceId(engine, host);
  // By index, since no event tells that a name was given up in a rename.
  const seen = new Map<number, { readonly name: string; readonly state: string }>();
  watchLinks(host, { signal, log }, (event) => {
    if (event.kind === 'overflow') {
      seen.clear();
      onHostLink();
      return checkAll();
    }
    if (event.kind === 'host') {
      const known = seen.get(event.index);
      const last = known?.name === event.name ? known : undefined;
      if (event.deleted) seen.delete(event.index);
      else seen.set(event.index, event);
      if (last?.state !== event.state) onHostLink(event.index);
      // The Pods on a bridge do not know a new uplink by its name yet.
      const mayBeUplink = last?.state !== event.state && isUplink({ name: event.name });
      const bridge = mayBeUplink && event.master && findLink(host, event.master);
      if (bridge && bridge.kind === 'bridge')
        engine.hostLinkChanged(bridge.name, { isNew: false, differs: true });
      // A parent sends an event for each macvlan that comes or goes, which must not have every other one checked.
      const isNew = !event.deleted && !last;
      return engine.hostLinkChanged(event.name, {
        isNew,
        differs: last?.state !== event.state,
        mtu: event.mtu,
      });
    }
    for (const { key, attachments } of recordsIn(event.nsid)) {
      if (event.kind === 'peer-changed') engine.podLinkChanged(key, event.index, event.passes);
      // A link that joins a bridge keeps its carrier, and its steps may have to follow it there.
      const hasMoved = event.kind === 'peer-deleted' || Boolean(event.master);
      if (hasMoved && attachments.some(({ link }) => link?.index === event.index)) engine.checkLinks(key);
    }
  });
  nodes.onChange((before, after) => {
    if (differs(before?.metadata, after?.metadata, PAUSE_REPAIR_ANNOTATION)) checkAll();
  });
  sweep(
    () => engine.records().map(({ key }) => key),
    (key) => engine.checkLinks(key),
    signal,
  );
}
