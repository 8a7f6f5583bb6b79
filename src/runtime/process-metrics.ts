import { readdir } from 'node:fs/promises';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { VERSION } from '../model/version.ts';
import type { Metrics } from './metrics.ts';

/** prom-client's own lag metric wakes an idle process every 10 ms. */
const LAG_RESOLUTION_MS = 100;

export function sampleProcess(metrics: Metrics): void {
  const gauge = (name: string, help: string, read: () => number | Promise<number>): void =>
    metrics.sample({ name, help, collect: async () => [{ value: await read() }] });
  metrics.sample({
    name: 'patchbay_build_info',
    help: 'Always 1, with the version.',
    labelNames: ['version'],
    collect: () => [{ labels: { version: VERSION }, value: 1 }],
  });
  metrics.sample({
    name: 'patchbay_cpu_seconds_total',
    help: 'Processor time of the process.',
    type: 'counter',
    collect: () => [{ value: (process.cpuUsage().user + process.cpuUsage().system) / 1e6 }],
  });
  gauge('patchbay_resident_memory_bytes', 'Resident memory of the process.', () => process.memoryUsage.rss());
  gauge('patchbay_heap_used_bytes', 'JavaScript heap in use.', () => process.memoryUsage().heapUsed);
  gauge('patchbay_open_fds', 'Open file descriptors.', async () => (await readdir('/proc/self/fd')).length);

  const delays = monitorEventLoopDelay({ resolution: LAG_RESOLUTION_MS });
  delays.enable();
  gauge('patchbay_event_loop_lag_max_seconds', 'The longest delay of a timer since the last scrape.', () => {
    const lagMs = Math.max(0, delays.max / 1e6 - LAG_RESOLUTION_MS);
    delays.reset();
    return lagMs / 1000;
  });
}
