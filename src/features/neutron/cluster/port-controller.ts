import type { Node } from '../../../kube/core.ts';
import type { EventRecorder } from '../../../kube/events.ts';
import { Informer } from '../../../kube/informer.ts';
import { keyOf } from '../../../kube/resource.ts';
import { asFault, messageOf } from '../../../model/fault.ts';
import { systemClock } from '../../../runtime/clock.ts';
import type { Log } from '../../../runtime/log.ts';
import type { Metrics } from '../../../runtime/metrics.ts';
import { WorkQueue } from '../../../runtime/work-queue.ts';
import { NEUTRON_PORTS, type NeutronPort } from '../neutron-port.ts';
import { NeutronSettings } from '../settings.ts';
import { objectUidOf } from '../openstack/api.ts';
import { Connector, type ConnectorDeps } from './connection.ts';
import { CreatedPorts } from './ownership.ts';
import { PortReconcile } from './reconcile.ts';
import { sweep } from './sweep.ts';
import { UnownedReport } from './unowned-report.ts';

export interface PortControllerDeps extends ConnectorDeps {
  readonly log: Log;
  readonly nodes: Informer<Node>;
  readonly events: EventRecorder;
  readonly metrics: Metrics;
}

/** Pods are not watched, so each NeutronPort checks this often that its Pod still exists. */
const RECHECK_MS = 300_000;

const isActive = ({ metadata, status }: NeutronPort): boolean =>
  status?.state === 'ACTIVE' && !metadata.deletionTimestamp;
const isOutage = (error: unknown): boolean => /^(Keystone|Neutron)Unavailable$/.test(asFault(error).reason);

/** Reconciles a NeutronPort when it, its port, its Node or the settings change. */
export class PortController {
  readonly #deps: PortControllerDeps;
  readonly #connector: Connector;
  readonly #objects: Informer<NeutronPort>;
  readonly #created = new CreatedPorts(systemClock);
  readonly #report: UnownedReport;
  readonly #queue: WorkQueue;
  readonly #resyncs: WorkQueue;
  /** How each object's ports looked in the last listing, by its UID. */
  #listed = new Map<string, string>();
  /** The one ACTIVE port that is checked while sweeps fail. A Neutron that is only too slow for a listing gets no more calls. */
  #canary: string | undefined;

  constructor(deps: PortControllerDeps) {
    const { kube, log, signal, events, metrics } = deps;
    this.#deps = deps;
    this.#connector = new Connector(deps);
    this.#report = new UnownedReport({ events, log, clock: systemClock });
    metrics.sample(this.#report.metric, signal);
    this.#objects = new Informer(kube, NEUTRON_PORTS, { log, signal, optional: true });
    this.#queue = new WorkQueue({
      signal,
      concurrency: 8,
      longestRetryMs: 15_000,
      work: (key) => this.#reconcile(key),
      onError: (key, error) => {
        log.debug({ key, cause: messageOf(error) }, 'a NeutronPort is not ready');
        if (key !== this.#canary || !isOutage(error)) return;
        this.#canary = undefined;
        this.#enqueue(isActive);
      },
    });
    this.#resyncs = new WorkQueue({
      signal,
      longestRetryMs: 15_000,
      work: () => this.#resync(),
      onError: (_, error, failures) => {
        if (failures > 1) {
          // Neutron may have been back between two tries, for long enough to show a port as ACTIVE again.
          const active = isOutage(error) ? this.#objects.list().find(isActive) : undefined;
          this.#canary = active && keyOf(active.metadata);
          if (this.#canary) this.#queue.add(this.#canary);
          return;
        }
        log.warn({ cause: messageOf(error) }, "cannot sweep Neutron's ports; will retry");
        // Reconcile every object, so that none keeps a stale ACTIVE in its status.
        this.#listed.clear();
        this.#enqueue(() => true);
      },
    });
  }

  start(): void {
    this.#objects.onChange((before, after) => {
      // Deletion raises the generation too. A status write does not, so it cannot cut a backoff short.
      if (after && before?.metadata.generation !== after.metadata.generation)
        this.#queue.add(keyOf(after.metadata));
    });
    this.#objects.onListed(() => this.#resyncs.add('ports'));
    this.#deps.nodes.onChange((before, after) => {
      if (!after) this.#enqueue(({ spec }) => spec.nodeName === before?.metadata.name);
    });
    const current = (): string => JSON.stringify(this.#deps.settings.read(NeutronSettings.catch({})));
    let last = current();
    this.#deps.settings.onChange(() => {
      if (last === current()) return;
      last = current();
      this.#resyncs.add('ports');
      this.#enqueue(() => true);
    });
  }

  #enqueue(wanted: (object: NeutronPort) => boolean): void {
    for (const object of this.#objects.list().filter(wanted)) this.#queue.add(keyOf(object.metadata));
  }

  async #reconcile(key: string): Promise<void> {
    const { kube, events } = this.#deps;
    const [namespace, name = ''] = key.split('/');
    // The informer's copy may predate this controller's own last write.
    const object = await kube.get(NEUTRON_PORTS, { namespace, name });
    if (!object) return;
    this.#queue.addAfter(key, RECHECK_MS);
    await new PortReconcile(
      { kube, events, connector: this.#connector, created: this.#created },
      object,
    ).run();
  }

  /** Neutron has no watch, so one listing stands in for it. */
  async #resync(): Promise<void> {
    const { kube, log, nodes, settings } = this.#deps;
    const { neutron } = settings.read(NeutronSettings);
    if (!neutron || !this.#objects.loaded) return;
    const deps = { kube, log, nodes, objects: this.#objects, created: this.#created, report: this.#report };
    const ports = await sweep(deps, await this.#connector.connect());
    const before = this.#listed;
    const listed = new Map<string, string>();
    for (const port of ports) {
      const uid = objectUidOf(port);
      listed.set(uid, `${listed.get(uid) ?? ''} ${port.id}/${port.revision_number}/${port.status}`);
    }
    this.#listed = listed;
    this.#enqueue(({ metadata: { uid }, status }) =>
      listed.has(uid) ? listed.get(uid) !== before.get(uid) : status?.portId !== undefined,
    );
    this.#resyncs.addAfter('ports', (neutron.resyncSeconds ?? 15) * 1000);
  }
}
