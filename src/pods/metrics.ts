import type { Engine } from '../engine/engine.ts';
import { counter, durations, type Metrics } from '../runtime/metrics.ts';

/** What the engine and the CNI handler count as they go. */
export class Meters {
  readonly cniCalls = durations(
    'patchbay_cni_duration_seconds',
    'CNI calls, from request to reply.',
    'command',
    ['ADD', 'DEL', 'CHECK', 'GC', 'STATUS'],
  );
  readonly liveWork = durations(
    'patchbay_live_duration_seconds',
    'Changes and repairs of running Pods that succeeded.',
    'work',
    ['add', 'change', 'remove', 'repair'],
  );
  readonly cniFailures = counter('patchbay_cni_failures_total', 'CNI calls that failed.', [
    'command',
    'reason',
  ]);
  readonly liveFailures = counter(
    'patchbay_live_failures_total',
    'Tries at a change or repair of a running Pod that failed.',
    ['work', 'reason'],
  );
}

export function podMetrics(metrics: Metrics, engine: Engine, meters: Meters): void {
  const running = () => [...engine.records()].filter(({ deleted }) => !deleted);
  metrics.register(meters.cniCalls, meters.liveWork, meters.cniFailures, meters.liveFailures);
  metrics.sample({
    name: 'patchbay_attachments',
    help: 'Secondary interfaces that are attached.',
    labelNames: ['driver'],
    collect: () =>
      running()
        .flatMap(({ attachments }) => attachments)
        .filter(({ phase, primary }) => phase === 'attached' && !primary)
        .map(({ driver }) => ({ labels: { driver: driver?.name ?? 'plugin' }, value: 1 })),
  });
  metrics.sample({
    name: 'patchbay_pods_not_ready',
    help: 'Running Pods that lack something that they ask for.',
    labelNames: ['reason'],
    collect: () =>
      running()
        .flatMap(({ key }) => engine.outcome(key)?.problems[0]?.reason ?? [])
        .map((reason) => ({ labels: { reason }, value: 1 })),
  });
}
