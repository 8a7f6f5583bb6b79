import { extractDebian } from '../../lab/guest/image.ts';
import { cached } from '../../scripts/host/cache.ts';

const PACKAGES = ['containerd', 'runc'];

/** The root of a tree with Debian 13's containerd 1.7 and runc. */
export const ensureContainerdTree = () =>
  cached('containerd', `trixie ${PACKAGES.join(' ')}`, (folder) => {
    console.error(`Extracting Debian 13's containerd into ${folder}.`);
    return extractDebian(folder, PACKAGES);
  });
