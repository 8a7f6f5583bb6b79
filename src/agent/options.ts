export interface AgentOptions {
  readonly kubeconfig?: string;
  readonly nodeName: string;
  /** The agent's own Pod, where it has one. */
  readonly podName?: string;
  /** A delegate installs no primary config and reads no annotation. */
  readonly mode: 'primary' | 'delegate';
  readonly cniBinDir: string;
  readonly cniConfDir: string;
  /** Where the config of a NAD without one is looked for. */
  readonly nadConfDir: string;
  readonly multusDir: string;
  /** Outlives a reboot. Like every folder here, it has the same path on the host and in the agent's Pod. */
  readonly stateDir: string;
  readonly runDir: string;
  readonly kubeletDir: string;
  readonly runtimeSocket?: string;
  /** `host:port` for Prometheus. Off when absent. */
  readonly metricsAddress?: string;
  readonly logLevel: string;
}
