import type { Integrations } from '../features/context.ts';

export interface ControllerOptions extends Integrations {
  readonly kubeconfig?: string;
  /** In delegate mode, admission does not judge the networks and Pods that Multus serves. */
  readonly mode: 'primary' | 'delegate';
  readonly metricsAddress?: string;
  readonly logLevel: string;
}
