// Usage: prepare-lab.ts programs|images
// Installs ahead of time what the suites would otherwise install when they first need it.
import { baseImages } from '../lab/cluster/images.ts';
import { ensureImage } from '../lab/guest/image.ts';
import { ensureOpenStack } from '../lab/neutron/databases.ts';
import * as setup from '../lab/setup/programs.ts';

/** What the first suites need. apt and conda download side by side. */
async function programs(): Promise<void> {
  const fromDebian = setup.ensureAllTools().then(setup.ensureCompiler);
  const fromConda = setup
    .ensureKubernetes()
    .then(setup.ensureCniPlugins)
    .then(() => setup.ensureImageNode());
  // A failure of one must not end this process in the middle of the other's install.
  await Promise.allSettled([fromDebian, fromConda]);
  await Promise.all([fromDebian, fromConda]);
}

/** What takes minutes, in the order that the suites need it. */
async function images(): Promise<void> {
  await baseImages();
  await ensureImage();
  await ensureOpenStack();
}

await (process.argv[2] === 'images' ? images() : programs());
