import type { CniRequest } from '../cni/protocol.ts';
import type { Engine } from '../engine/engine.ts';
import type { Work } from '../engine/parts.ts';
import { counter, Durations, gauge, type Metric, type Sample, Tally } from '../model/metrics.ts';

/** What the engine and the CNI handler count as they go. */
export class Meters {
  readonly cniCalls = new Durations<CniRequest['command']>(
    'patchbay_cni_duration_seconds',
    'CNI calls, from request to reply.',
    'command',
    ['ADD', 'DEL', 'CHECK', 'GC', 'STATUS'],
  );
  readonly liveWork = new Durations<Work>(
    'patchbay_live_duration_seconds',
    'Changes and repairs of running Pods that succeeded.',
    'work',
    ['add', 'change', 'remove', 'repair'],
  );
  readonly cniFailures = new Tally();
  readonly liveFailures = new Tally();
}

function countBy(label: string, values: readonly string[]): Sample[] {
  const tally = new Tally();
  for (const value of values) tally.add({ [label]: value });
  return tally.samples();
}

export function podMetrics(engine: Engine, meters: Meters): Metric[] {
  const running = () => [...engine.records()].filter(({ deleted }) => !deleted);
  return [
    meters.cniCalls,
    meters.liveWork,
    counter('patchbay_cni_failures_total', 'CNI calls that failed.', meters.cniFailures),
    counter(
      'patchbay_live_failures_total',
      'Tries at a change or repair of a running Pod that failed.',
      meters.liveFailures,
    ),
    gauge('patchbay_attachments', 'Secondary interfaces that are attached.', () =>
      countBy(
        'driver',
        running()
          .flatMap(({ attachments }) => attachments)
          .filter(({ phase, primary }) => phase === 'attached' && !primary)
          .map(({ driver }) => driver?.name ?? 'plugin'),
      ),
    ),
    gauge('patchbay_pods_not_ready', 'Running Pods that lack something that they ask for.', () =>
      countBy(
        'reason',
        running().flatMap(({ key }) => engine.outcome(key)?.problems[0]?.reason ?? []),
      ),
    ),
  ];
}
