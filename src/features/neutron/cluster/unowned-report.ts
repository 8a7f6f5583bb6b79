import { PATCHBAY_CONFIGS } from '../../../kinds/patchbay-config.ts';
import type { EventRecorder } from '../../../kube/events.ts';
import type { Clock } from '../../../runtime/clock.ts';
import type { Log } from '../../../runtime/log.ts';
import type { Sampled } from '../../../runtime/metrics.ts';
import { NONE_UNOWNED, REPEAT_MS, UNOWNED, unownedMessage } from '../unowned-ports.ts';

interface Deps {
  readonly events: Pick<EventRecorder, 'record'>;
  readonly log: Log;
  readonly clock: Pick<Clock, 'now'>;
}

const SUBJECT = { apiVersion: PATCHBAY_CONFIGS.apiVersion, kind: PATCHBAY_CONFIGS.kind, name: 'default' };

/** Keeps the ports that the sweep leaves in view: in a metric, in the log and in an Event. */
export class UnownedReport {
  readonly metric: Sampled = {
    name: 'patchbay_neutron_unowned_ports',
    help: "Neutron ports with this cluster's device_owner that no NeutronPort owns.",
    collect: () => [{ value: this.#ids.size }],
  };
  readonly #deps: Deps;
  #ids: ReadonlySet<string> = new Set();
  #reportedAt = -Infinity;

  constructor(deps: Deps) {
    this.#deps = deps;
  }

  update(ids: readonly string[], owner: string): void {
    const { events, log, clock } = this.#deps;
    const added = ids.filter((id) => !this.#ids.has(id));
    const hasChanged = added.length > 0 || ids.length !== this.#ids.size;
    this.#ids = new Set(ids);
    for (const port of added)
      log.warn(
        { port },
        'no NeutronPort owns this port; it stays, as it may be in use by a copy of the cluster',
      );
    if (ids.length === 0) {
      const message = "every port with this cluster's device_owner has its NeutronPort";
      if (hasChanged) events.record(SUBJECT, { type: 'Normal', reason: NONE_UNOWNED, message });
    } else if (hasChanged || clock.now() - this.#reportedAt >= REPEAT_MS) {
      this.#reportedAt = clock.now();
      events.record(SUBJECT, { type: 'Warning', reason: UNOWNED, message: unownedMessage(ids, owner) });
    }
  }
}
