// prom-client's index also loads its cluster, Pushgateway and OpenTelemetry support, which take 4 MiB.
import Counter from 'prom-client/lib/counter.js';
import Gauge from 'prom-client/lib/gauge.js';
import Histogram from 'prom-client/lib/histogram.js';
import Registry from 'prom-client/lib/registry.js';
import { messageOf } from '../model/fault.ts';
import type { Log } from './log.ts';

export interface Sample {
  readonly labels?: Readonly<Record<string, string>>;
  readonly value: number;
}

/** A metric whose value is kept elsewhere, and read at each scrape. */
export interface Sampled {
  /** Starts with `patchbay_`. A released name is kept for good. */
  readonly name: string;
  readonly help: string;
  /** A gauge by default. */
  readonly type?: 'gauge' | 'counter';
  readonly labelNames?: readonly string[];
  readonly collect: () => readonly Sample[] | Promise<readonly Sample[]>;
}

const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60];

/** Each label must have few values. It is served once it is given to `Metrics.register`. */
export function counter(name: string, help: string, labelNames: readonly string[]): Counter {
  return new Counter({ name, help, labelNames, registers: [] });
}

/** A histogram of seconds. Its series exist from the start, so that a rate sees the first event. */
export function durations(name: string, help: string, label: string, values: readonly string[]): Histogram {
  const histogram = new Histogram({ name, help, labelNames: [label], buckets: SECONDS, registers: [] });
  for (const value of values) histogram.zero({ [label]: value });
  return histogram;
}

/** The Prometheus metrics that a process serves. */
export class Metrics {
  readonly #registry = new Registry();
  readonly #log: Log;

  constructor(log: Log) {
    this.#log = log;
  }

  register(...metrics: (Counter | Histogram)[]): void {
    for (const metric of metrics) this.#registry.registerMetric(metric);
  }

  /** Samples with equal labels add up. With a signal, the metric is served until that is aborted. */
  sample({ name, help, type, labelNames = [], collect }: Sampled, signal?: AbortSignal): void {
    const refresh = async (): Promise<void> => {
      try {
        const samples = await collect();
        metric.reset();
        for (const { labels = {}, value } of samples) metric.inc(labels, value);
      } catch (error) {
        // The other metrics are still served.
        metric.reset();
        this.#log.warn({ metric: name, cause: messageOf(error) }, 'cannot collect a metric');
      }
    };
    const options = { name, help, labelNames, collect: refresh, registers: [this.#registry] };
    const metric: Counter | Gauge = type === 'counter' ? new Counter(options) : new Gauge(options);
    signal?.addEventListener('abort', () => this.#registry.removeSingleMetric(name));
  }

  render(): Promise<string> {
    return this.#registry.metrics();
  }
}
