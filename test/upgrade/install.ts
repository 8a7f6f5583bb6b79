import { join } from 'node:path';
import { buildApp, buildCommit, commandIn, scratchFolder } from '../../lab/build.ts';
import { patchbayImage } from '../../lab/cluster/images.ts';
import { outputOf, run } from '../../lab/process.ts';

/** The release that users upgrade from. */
export const RELEASED_COMMIT = '251383f';

/** Installs a build as docs/install.md says to: its image, then `patchbay manifests | kubectl apply -f -`. */
async function install(cluster, app, image, flags) {
  using scratch = scratchFolder('image');
  const archive = await patchbayImage(scratch.path, app, image);
  await Promise.all(cluster.workers.map((worker) => worker.importImage(archive)));
  const manifests = await run([process.execPath, commandIn(app), 'manifests', '--image', image, ...flags]);
  const apply = ['apply', '-f', '-'];
  outputOf(['kubectl', ...apply], await cluster.attemptKubectl(apply, manifests));
  for (const workload of ['daemonset/patchbay-agent', 'deployment/patchbay-controller'])
    await cluster.kubectl('rollout', 'status', '-n', 'patchbay-system', '--timeout=2m', workload);
  await cluster.agentsReady();
  await cluster.controllersReady();
}

export async function installRelease(cluster, flags = []) {
  await install(cluster, await buildCommit(RELEASED_COMMIT), 'lab.invalid/patchbay:released', flags);
}

export async function installCheckout(cluster) {
  using scratch = scratchFolder('checkout');
  // The scratch folder itself is root's alone, and the controller does not run as root.
  const app = join(scratch.path, 'app');
  await buildApp(app);
  await install(cluster, app, 'lab.invalid/patchbay:checkout', []);
}
