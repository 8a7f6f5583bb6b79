// Prometheus metrics. prom-client would add 9 MiB to each node for what is here.

type Labels = Readonly<Record<string, string>>;

export interface Sample {
  /** Follows the metric's name, as `_bucket` does in a histogram. */
  readonly suffix?: string;
  readonly labels?: Labels;
  readonly value: number;
}

export interface Metric {
  /** Starts with `patchbay_`. A released name is kept for good. */
  readonly name: string;
  readonly help: string;
  readonly type: 'gauge' | 'counter' | 'histogram';
  /** Called for each scrape. */
  readonly collect: () => readonly Sample[] | Promise<readonly Sample[]>;
}

export function gauge(name: string, help: string, collect: Metric['collect']): Metric {
  return { name, help, type: 'gauge', collect };
}

/** Counts by labels, each of which must have few values. */
export class Tally {
  readonly #samples = new Map<string, { labels: Labels; value: number }>();

  add(labels: Labels, amount = 1): void {
    const key = Object.values(labels).join('\0');
    const sample = this.#samples.get(key) ?? { labels, value: 0 };
    sample.value += amount;
    this.#samples.set(key, sample);
  }

  samples(): Sample[] {
    return [...this.#samples.values()];
  }
}

export function counter(name: string, help: string, tally: Tally): Metric {
  return { name, help, type: 'counter', collect: () => tally.samples() };
}

const BOUNDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, Infinity];

/** A histogram of seconds, with one label. Its series exist from the start, so that a rate sees the first event. */
export class Durations<Kind extends string> implements Metric {
  readonly type = 'histogram';
  readonly name: string;
  readonly help: string;
  readonly #series: ReadonlyMap<Kind, { labels: Labels; counts: number[]; sum: number }>;

  constructor(name: string, help: string, label: string, kinds: readonly Kind[]) {
    this.name = name;
    this.help = help;
    this.#series = new Map(kinds.map((kind) => [kind, { labels: { [label]: kind }, counts: [], sum: 0 }]));
  }

  /** `since` is a reading of `performance.now()`. */
  observe(kind: Kind, since: number): void {
    const [series, seconds] = [this.#series.get(kind), (performance.now() - since) / 1000];
    if (!series) return;
    series.sum += seconds;
    series.counts = BOUNDS.map((bound, at) => (series.counts[at] ?? 0) + Number(seconds <= bound));
  }

  collect = (): Sample[] =>
    [...this.#series.values()].flatMap(({ labels, counts, sum }) => [
      ...BOUNDS.map((bound, at) => ({
        suffix: '_bucket',
        labels: { ...labels, le: bound === Infinity ? '+Inf' : String(bound) },
        value: counts[at] ?? 0,
      })),
      { suffix: '_sum', labels, value: sum },
      { suffix: '_count', labels, value: counts.at(-1) ?? 0 },
    ]);
}

function lineOf(name: string, { suffix = '', labels = {}, value }: Sample): string {
  const pairs = Object.entries(labels).map(
    ([key, text]) => `${key}="${text.replace(/[\\"]/g, '\\$&').replaceAll('\n', '\\n')}"`,
  );
  return `${name}${suffix}${pairs.length > 0 ? `{${pairs.join(',')}}` : ''} ${value}\n`;
}

export class Metrics {
  readonly #metrics = new Set<Metric>();

  register(...metrics: Metric[]): void {
    for (const metric of metrics) this.#metrics.add(metric);
  }

  registerUntil(signal: AbortSignal, ...metrics: Metric[]): void {
    this.register(...metrics);
    signal.addEventListener('abort', () => metrics.forEach((metric) => this.#metrics.delete(metric)));
  }

  /** In the text format, version 0.0.4. One that cannot be collected has no samples, and the others still do. */
  async render(): Promise<string> {
    let text = '';
    for (const { name, help, type, collect } of this.#metrics) {
      const samples = await Promise.resolve()
        .then(collect)
        .catch(() => []);
      text += `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n${samples.map((one) => lineOf(name, one)).join('')}`;
    }
    return text;
  }
}
