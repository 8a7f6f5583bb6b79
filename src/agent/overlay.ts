import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { overlayDriver } from '../features/overlay/node/driver.ts';
import { MEMBER_LABEL, type OverlayStatus } from '../features/overlay/membership.ts';
import type { Mesh } from '../features/overlay/node/mesh.ts';
import { peerMetrics } from '../features/overlay/node/metrics.ts';
import { NAMESPACE_FILE } from '../features/overlay/node/naming.ts';
import type { OverlayPorts } from '../features/overlay/node/ports.ts';
import type { AgentContext, Capability } from './capability.ts';

export interface OverlayCapability extends Capability {
  /** For other capabilities that put a link on an overlay. The first call loads the mesh. */
  readonly ports: () => Promise<OverlayPorts>;
}

function publisherOf({ publisher, log }: AgentContext): (status: OverlayStatus | undefined) => void {
  let reported: string | undefined;
  return (status) => {
    if (status?.error && status.error !== reported)
      log.warn({ cause: status.error }, 'the overlay has a problem');
    reported = status?.error;
    publisher.publish('overlay', status);
    publisher.label(MEMBER_LABEL, status && 'true');
  };
}

async function startMesh(context: AgentContext): Promise<Mesh> {
  const [{ Mesh }, { watchClusterState }] = await Promise.all([
    import('../features/overlay/node/mesh.ts'),
    import('../features/overlay/node/cluster-state.ts'),
  ]);
  const { host, log, signal, nodes, settings } = context;
  const { nodeName, runDir, stateDir, kubeconfig } = context.options;
  const mesh = new Mesh({
    host,
    log,
    signal,
    nodeName,
    runDir,
    inPod: kubeconfig === undefined,
    keyFile: join(stateDir, 'overlay/key.json'),
    watch: (end, onChange) => watchClusterState({ ...context, nodeName }, end, onChange),
    publish: publisherOf(context),
  });
  const wake = (): void => mesh.wake();
  nodes.onChange(wake);
  nodes.onListed(wake);
  settings.onChange(wake);
  void settings.whenLoaded().then(wake);
  return mesh;
}

export function overlayCapability(context: AgentContext): OverlayCapability {
  let mesh: Promise<Mesh> | undefined;
  const ports = (): Promise<Mesh> => (mesh ??= startMesh(context));
  for (const metric of peerMetrics(async () => (await mesh)?.traffic() ?? [])) context.metrics.sample(metric);
  return {
    ports,
    drivers: [overlayDriver(context.host, ports)],
    async start() {
      if (existsSync(join(context.options.runDir, NAMESPACE_FILE))) await ports();
      else publisherOf(context)(undefined);
    },
  };
}
