// The lab's images, of this machine's programs.
import { copyFileSync, mkdirSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join, normalize } from 'node:path';
import { digestOf, type Layer, packImage, packLayer } from '../oci.ts';
import { attempt, findProgram, run } from '../process.ts';
import { cached } from '../setup/cache.ts';
import { ensureImageNode, ensureTools, goArch, type Tool } from '../setup/programs.ts';
import { imageStore } from './image-store.ts';

export const BUSYBOX_IMAGE = 'lab.invalid/busybox:1';
export const PATCHBAY_IMAGE = 'lab.invalid/patchbay:dev';

/** Programs that the Patchbay image has in /usr/bin. */
const EXTRA_PROGRAMS: Tool[] = ['wireguard-go'];

/** While a worker has this file, its agent's container waits instead of starting the agent. */
export const AGENT_GATE = '/lab/hold-agent';

const LAUNCHER = `#!/bin/sh
while [ "$1" = agent ] && [ -e /proc/1/root${AGENT_GATE} ]; do sleep 0.05; done
exec node /opt/patchbay/dist/patchbay.js "$@"
`;

/** Copies `program` to `path`, and the libraries that it loads to the paths that they have here. */
async function addProgram(root: string, program: string, path = program): Promise<void> {
  const libraries = (await attempt(['ldd', program])).stdout.match(/\/\S+(?= \(0x)/g) ?? [];
  for (const [from, to] of [[program, path], ...libraries.map((library) => [library, normalize(library)])]) {
    if (!from || !to) continue;
    mkdirSync(dirname(join(root, to)), { recursive: true });
    copyFileSync(from, join(root, to));
  }
}

const recipeOf = (programs: string[]) =>
  programs.map((path) => `${path}@${statSync(path).mtimeMs}`).join(' ');

function busyboxLayer(): Promise<Layer> {
  const busybox = findProgram('busybox') ?? 'busybox';
  return cached('layers/busybox', recipeOf([busybox]), (layer) =>
    packLayer(layer, async (root) => {
      for (const folder of ['etc', 'run', 'tmp', 'var']) mkdirSync(join(root, folder));
      await run(['chmod', '1777', join(root, 'tmp')]);
      symlinkSync('../run', join(root, 'var/run'));
      writeFileSync(join(root, 'etc/passwd'), 'root:x:0:0::/:/bin/sh\n');
      await addProgram(root, busybox, '/bin/busybox');
      const applets = (await run([busybox, '--list']))
        .split('\n')
        .filter((name) => name && name !== 'busybox');
      for (const applet of applets) symlinkSync('busybox', join(root, 'bin', applet));
    }),
  );
}

async function runtimeLayer(): Promise<Layer> {
  await ensureTools(...EXTRA_PROGRAMS);
  const node = await ensureImageNode();
  const extras = EXTRA_PROGRAMS.map((name) => ({ name, path: findProgram(name) ?? name }));
  const recipe = recipeOf([node, ...extras.map(({ path }) => path)]) + LAUNCHER;
  return cached('layers/runtime', recipe, (layer) =>
    packLayer(layer, async (root) => {
      // Node stays at its own path, from where it finds its libraries.
      await addProgram(root, node);
      for (const { name, path } of extras) await addProgram(root, path, `/usr/bin/${name}`);
      mkdirSync(join(root, 'usr/local/bin'), { recursive: true });
      if (node !== '/usr/local/bin/node') symlinkSync(node, join(root, 'usr/local/bin/node'));
      writeFileSync(join(root, 'usr/local/bin/patchbay'), LAUNCHER, { mode: 0o755 });
    }),
  );
}

/** A containerd root with the Patchbay image's lower layers, and a busybox that idles and serves as sandbox too. */
export async function baseImages(): Promise<string> {
  const busybox = await busyboxLayer();
  const runtime = await runtimeLayer();
  const idle = ['/bin/sh', '-c', 'trap exit TERM; sleep 2147483647 & wait'];
  const images = [
    { name: BUSYBOX_IMAGE, layers: [busybox], config: { Cmd: idle } },
    { name: 'lab.invalid/runtime:1', layers: [busybox, runtime] },
  ];
  return imageStore(JSON.stringify([images, digestOf(busybox), digestOf(runtime)]), async (folder) => {
    for (const [index, { name, ...image }] of images.entries())
      await packImage(join(folder, `${index}.tar`), name, [{ ...image, architecture: goArch }]);
  });
}

/** The archive of an image that runs `app`, a folder that `buildApp` filled. It builds on `baseImages`. */
export async function patchbayImage(folder: string, app: string, name = PATCHBAY_IMAGE): Promise<string> {
  const top = join(folder, 'app-layer');
  await packLayer(top, async (root) => {
    mkdirSync(join(root, 'opt'));
    await run(['cp', '-a', app, join(root, 'opt/patchbay')]);
  });
  const layers = [await busyboxLayer(), await runtimeLayer(), top];
  const archive = join(folder, 'patchbay.tar');
  await packImage(
    archive,
    name,
    [{ architecture: goArch, layers, config: { Entrypoint: ['patchbay'] } }],
    [top],
  );
  return archive;
}
