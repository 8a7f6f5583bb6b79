import type { KubeClient } from '../kube/client.ts';
import type { Node } from '../kube/core.ts';
import type { EventRecorder } from '../kube/events.ts';
import type { Informer } from '../kube/informer.ts';
import type { NodePublisher } from '../kinds/patchbay-node.ts';
import type { Settings } from '../kinds/patchbay-config.ts';
import type { Host } from '../linux/host.ts';
import type { AddressSource } from '../model/address-source.ts';
import type { Driver } from '../model/driver.ts';
import type { Log } from '../runtime/log.ts';
import type { IdleGate } from '../runtime/idle-gate.ts';
import type { Sandboxes, SandboxRecord } from '../model/record.ts';
import type { Remark } from '../model/status.ts';
import type { Metrics } from '../runtime/metrics.ts';
import type { AgentOptions } from './options.ts';

/** What the agent's capabilities share. The API server may be away at any time, also at the start. */
export interface AgentContext {
  readonly options: AgentOptions;
  /** Patchbay's own namespace. */
  readonly namespace: string;
  readonly log: Log;
  readonly signal: AbortSignal;
  readonly host: Host;
  readonly kube: KubeClient;
  readonly settings: Settings;
  readonly events: EventRecorder;
  readonly idleGate: IdleGate;
  readonly metrics: Metrics;
  /** Holds this node's Node alone. */
  readonly nodes: Informer<Node>;
  readonly publisher: NodePublisher;
}

export interface Capability {
  readonly drivers?: readonly Driver[];
  readonly sources?: readonly AddressSource[];
  /** Called once the journal is loaded, before any of it is replayed. It must not wait for the API server. */
  start?(sandboxes: Sandboxes): void | Promise<void>;
  /** What the Pod's condition should say beyond what the engine knows. */
  remarks?(record: Readonly<SandboxRecord>): readonly Remark[];
}
