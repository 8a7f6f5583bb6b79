// The reasons to look at a sandbox again.
import type { Engine } from '../engine/engine.ts';
import type { Nad, Node, Pod } from '../kube/core.ts';
import type { Informer } from '../kube/informer.ts';
import { keyOf, type Metadata } from '../kube/resource.ts';
import type { Settings } from '../kinds/patchbay-config.ts';
import type { Host } from '../linux/host.ts';
import { namespaceId, watchLinks } from '../linux/link-events.ts';
import { NETWORKS_ANNOTATION, PAUSE_REPAIR_ANNOTATION } from '../model/names.ts';
import type { SandboxRecord } from '../model/record.ts';
import { sandboxesOf } from './reporter.ts';
import { sweep } from './sweep.ts';
import type { Log } from '../runtime/log.ts';

function differs(before: Metadata | undefined, after: Metadata | undefined, annotation: string): boolean {
  return before?.annotations?.[annotation] !== after?.annotations?.[annotation];
}

export function followAnnotations(
  engine: Engine,
  watched: { pods: Informer<Pod>; nads: Informer<Nad>; settings: Settings },
): void {
  const { pods, nads, settings } = watched;
  const wakeAll = (): void => {
    for (const { key } of engine.records()) engine.wake(key, { hasten: true });
  };
  pods.onChange((before, after) => {
    if (!after) return;
    const edited = !before || differs(before.metadata, after.metadata, NETWORKS_ANNOTATION);
    const paused = differs(before?.metadata, after.metadata, PAUSE_REPAIR_ANNOTATION);
    // A new address means a new sandbox, and perhaps an old one whose DEL went past Patchbay.
    const moved = before?.status?.podIP !== undefined && before.status.podIP !== after.status?.podIP;
    if (!edited && !paused && !moved) return;
    for (const { key } of sandboxesOf(engine, after)) engine[paused ? 'checkLinks' : 'wake'](key);
  });
  nads.onChange((before, after) => {
    const nad = after ?? before;
    if (!nad) return;
    const name = keyOf(nad.metadata);
    for (const { key } of engine.records())
      if (engine.outcome(key)?.networks.includes(name)) engine.wake(key);
  });
  nads.onListed(wakeAll);
  settings.onChange(wakeAll);
  void settings.whenLoaded().then(wakeAll);
}

/** Netlink events drive repair. The sweep behind them finds what no event tells, such as a namespace that went. */
export function followKernel(
  engine: Engine,
  context: { host: Host; nodes: Informer<Node>; log: Log; signal: AbortSignal },
): void {
  const { host, nodes, log, signal } = context;
  const checkAll = (): void => {
    for (const { key } of engine.records()) engine.checkLinks(key);
  };
  const ids = new WeakMap<Readonly<SandboxRecord>, number | undefined>();
  /** By namespace ID. The keys of ended sandboxes are dropped when the kernel reuses their ID. */
  const keysById = new Map<number, readonly string[]>();
  const recordsIn = (id: number): Readonly<SandboxRecord>[] =>
    (keysById.get(id) ?? [])
      .flatMap((key) => engine.record(key) ?? [])
      .filter((record) => ids.get(record) === id && !record.deleted);
  engine.onReconciled(({ record }) => {
    const { key } = record;
    if (ids.has(record) || record.deleted || record.attachments.every(({ primary }) => primary)) return;
    const id = namespaceId(host, record.sandbox.netns);
    if (id !== undefined) keysById.set(id, [...recordsIn(id).map((other) => other.key), key]);
    ids.set(record, id);
  });
  const seen = new Map<string, { readonly index: number; readonly state: string }>();
  watchLinks(host, { signal, log }, (event) => {
    if (event.kind === 'overflow') {
      seen.clear();
      return checkAll();
    }
    if (event.kind === 'host') {
      const last = seen.get(event.name);
      if (event.deleted) seen.delete(event.name);
      else seen.set(event.name, event);
      // A parent sends an event for each macvlan that comes or goes, which must not have every other one checked.
      const isNew = !event.deleted && last?.index !== event.index;
      return engine.hostLinkChanged(event.name, { isNew, differs: last?.state !== event.state });
    }
    for (const { key, attachments } of recordsIn(event.nsid))
      if (attachments.some(({ link }) => link?.index === event.index)) engine.checkLinks(key);
  });
  nodes.onChange((before, after) => {
    if (differs(before?.metadata, after?.metadata, PAUSE_REPAIR_ANNOTATION)) checkAll();
  });
  sweep(
    () => Array.from(engine.records(), ({ key }) => key),
    (key) => engine.checkLinks(key),
    signal,
  );
}
