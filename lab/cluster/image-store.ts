// Unpacking Node.js takes seconds on each worker, so it is done once, in a containerd root that they all start from.
import { copyFileSync, mkdirSync, readdirSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { attempt, run } from '../process.ts';
import { cached } from '../../scripts/host/cache.ts';
import { stateFolder } from './layout.ts';

const OVERLAYFS = 0x794c7630;

/** One overlay cannot be the upper layer of another, as it would be inside a container. */
export const snapshotter = () =>
  statfsSync(dirname(stateFolder)).type === OVERLAYFS ? 'native' : 'overlayfs';

const IMPORT = `
mount -t tmpfs tmpfs /run
containerd --config config.toml --root "$PWD/root" 2>containerd.log &
for archive in *.tar; do ctr -n k8s.io images import --snapshotter "$1" "$archive"; done
kill $!
wait`;

const CONFIG = `version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
`;

/** A containerd root with the image archives that `pack` puts in the folder that it is given. */
export async function imageStore(recipe: string, pack: (folder: string) => Promise<void>): Promise<string> {
  const version = await run(['containerd', '--version']);
  const store = await cached(
    'containerd-root',
    [recipe, version, snapshotter()].join(' '),
    async (folder) => {
      mkdirSync(folder);
      await pack(folder);
      writeFileSync(join(folder, 'config.toml'), CONFIG);
      const unshare = ['unshare', '--mount', '--net', '--pid', '--fork', '--kill-child', '--mount-proc'];
      await run([...unshare, 'sh', '-ec', IMPORT, 'import', snapshotter()], { cwd: folder });
      for (const file of readdirSync(folder)) if (file.endsWith('.tar')) rmSync(join(folder, file));
    },
  );
  return join(store, 'root');
}

/** Blobs and layers never change, so copies share their files. Only the databases are each copy's own. */
export async function copyImageStore(store: string, target: string): Promise<void> {
  mkdirSync(target, { recursive: true });
  if ((await attempt(['cp', '-alT', store, target])).code !== 0)
    await run(['cp', '-aT', '--remove-destination', store, target]);
  const databases = await run(['find', '.', '-maxdepth', '2', '-name', '*.db'], { cwd: store });
  for (const file of databases.split('\n').filter(Boolean)) {
    rmSync(join(target, file));
    copyFileSync(join(store, file), join(target, file));
  }
}
