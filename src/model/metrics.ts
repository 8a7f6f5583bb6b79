export interface Sample {
  readonly labels?: Readonly<Record<string, string>>;
  readonly value: number;
}

export interface Metric {
  /** Starts with `patchbay_`. A released name is kept for good. */
  readonly name: string;
  readonly help: string;
  readonly type: 'gauge' | 'counter';
  readonly labelNames?: readonly string[];
  /** Called for each scrape. */
  readonly collect: () => readonly Sample[] | Promise<readonly Sample[]>;
}

export interface Metrics {
  register(metric: Metric): void;
}
