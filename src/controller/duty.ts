import type { KubeClient } from '../kube/client.ts';
import type { Nad, Node } from '../kube/core.ts';
import type { EventRecorder } from '../kube/events.ts';
import type { Informer } from '../kube/informer.ts';
import type { Settings } from '../kinds/patchbay-config.ts';
import type { Log } from '../runtime/log.ts';
import type { Metrics } from '../runtime/metrics.ts';

export interface ControllerOptions {
  readonly kubeconfig?: string;
  /** Beside delegates, admission leaves to Multus what Multus serves. */
  readonly mode: 'primary' | 'delegate';
  readonly metricsAddress?: string;
  readonly logLevel: string;
}

/** What the leader's duties share. The signal is aborted when it stops being the leader. */
export interface ControllerContext {
  /** Patchbay's own namespace. */
  readonly namespace: string;
  readonly log: Log;
  readonly signal: AbortSignal;
  readonly kube: KubeClient;
  /** Loaded before any duty starts, as are the Nodes. */
  readonly settings: Settings;
  readonly nodes: Informer<Node>;
  readonly nads: Informer<Nad>;
  readonly events: EventRecorder;
  readonly metrics: Metrics;
}

/** Starts a capability's cluster half, which then runs until the signal is aborted. */
export type Duty = (context: ControllerContext) => void;
