import { join } from 'node:path';
import { KubeClient } from '../kube/client.ts';
import { NODES } from '../kube/core.ts';
import { loadCredentials } from '../kube/credentials.ts';
import { EventRecorder } from '../kube/events.ts';
import { Informer } from '../kube/informer.ts';
import { NodePublisher } from '../kube/patchbay-node.ts';
import { Settings } from '../kube/settings.ts';
import { openHost } from '../linux/host.ts';
import { Lull } from '../model/lull.ts';
import type { AgentContext } from './capability.ts';

export async function openContext(
  base: Pick<AgentContext, 'options' | 'log' | 'signal' | 'metrics'>,
): Promise<AgentContext> {
  const { options, log, signal } = base;
  const name = options.nodeName;
  const credentials = await loadCredentials(options.kubeconfig);
  const kube = new KubeClient(credentials);
  const nodes = new Informer(kube, NODES, { log, signal, fieldSelector: `metadata.name=${name}` });
  void nodes.whenLoaded().then(() => {
    if (!nodes.get({ name }))
      log.warn({ node: name }, 'the cluster has no Node of this name; check --node-name');
  });
  const lull = new Lull();
  return {
    ...base,
    lull,
    namespace: credentials.namespace,
    host: openHost(),
    kube,
    nodes,
    settings: new Settings(kube, { log, signal, copyFile: join(options.stateDir, 'settings.json') }),
    events: new EventRecorder(kube, { log, signal, host: name, lull }),
    publisher: new NodePublisher(kube, nodes, { name, log, signal }),
  };
}
