// The release's image for one architecture. Nothing of that architecture is run to build it.
import {
  copyFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import * as z from 'zod';
import { repository } from '../../lab/build.ts';
import { type Image, packLayer } from '../../lab/oci.ts';
import { run } from '../../lab/process.ts';
import { cached } from '../../lab/setup/cache.ts';
import { type Architecture, ARCHITECTURES, ensureImageNode } from '../../lab/setup/programs.ts';

const PACKAGES = ['libc6', 'libgcc-s1', 'libstdc++6', 'busybox-static', 'wireguard-go'];
/** What the chart's scripts and a person with `kubectl exec` need. */
const APPLETS = 'cat env grep ip ls mkfifo ping ps sh sleep wget'.split(' ');

/** With package lists of its own, so that the machine's stay as they are. */
function downloadPackages(architecture: Architecture): Promise<string> {
  const today = new Date().toISOString().slice(0, 10);
  return cached(`release/debs-${architecture}`, `${PACKAGES.join(' ')} ${today}`, async (folder) => {
    console.error(`Downloading with apt-get for ${architecture}: ${PACKAGES.join(' ')}`);
    mkdirSync(join(folder, 'lists/partial'), { recursive: true });
    const settings = {
      'Dir::State': folder,
      'Dir::State::status': '/dev/null',
      'Dir::Cache': folder,
      'APT::Architecture': architecture,
      'APT::Architectures': architecture,
    };
    const apt = ['apt-get', '-qq', ...Object.entries(settings).flatMap((pair) => ['-o', pair.join('=')])];
    await run([...apt, 'update']);
    await run([...apt, 'download', ...PACKAGES], { cwd: folder });
  });
}

async function addSystem(root: string, debs: string): Promise<void> {
  for (const folder of ['usr/bin', 'usr/lib', 'usr/lib64', 'etc', 'run', 'tmp', 'var'])
    mkdirSync(join(root, folder), { recursive: true });
  for (const folder of ['bin', 'lib', 'lib64']) symlinkSync(`usr/${folder}`, join(root, folder));
  symlinkSync('../run', join(root, 'var/run'));
  for (const deb of readdirSync(debs).filter((name) => name.endsWith('.deb'))) {
    const unpack =
      'dpkg-deb --fsys-tarfile "$1" | tar -x --keep-directory-symlink --exclude=gconv --exclude=man -C "$2"';
    await run(['bash', '-o', 'pipefail', '-c', unpack, 'unpack', join(debs, deb), root]);
  }
  for (const applet of APPLETS) symlinkSync('busybox', join(root, 'usr/bin', applet));
  writeFileSync(join(root, 'etc/passwd'), 'root:x:0:0::/:/bin/sh\nnonroot:x:65532:65532::/:/bin/sh\n');
}

/** Copies the program with those of its libraries that its own prefix has, which it finds by a relative path. */
async function addFromPrefix(root: string, prefix: string, path: string): Promise<void> {
  const target = join(root, 'usr/local', path);
  if (existsSync(target) || !existsSync(join(prefix, path))) return;
  mkdirSync(dirname(target), { recursive: true });
  copyFileSync(join(prefix, path), target);
  for (const [, library = ''] of (await run(['readelf', '-d', target], { env: { LC_ALL: 'C' } })).matchAll(
    /\(NEEDED\).*\[(.+)]/g,
  ))
    await addFromPrefix(root, prefix, join('lib', library));
}

async function addApp(root: string, staged: string, architecture: Architecture): Promise<void> {
  const app = join(root, 'opt/patchbay');
  for (const path of ['package.json', 'LICENSE', 'dist'])
    cpSync(join(staged, path), join(app, path), { recursive: true });
  const koffi = join(app, 'node_modules/koffi');
  cpSync(join(repository, 'node_modules/koffi'), koffi, { recursive: true, dereference: true });
  const { version } = z
    .object({ version: z.string() })
    .parse(JSON.parse(readFileSync(join(koffi, 'package.json'), 'utf8')));
  const name = `@koromix/koffi-linux-${ARCHITECTURES[architecture].node}`;
  const native = join(app, 'node_modules', name);
  mkdirSync(native, { recursive: true });
  const archive = join(
    native,
    (
      await run(['npm', 'pack', '--silent', '--prefer-offline', `${name}@${version}`], { cwd: native })
    ).trim(),
  );
  await run(['tar', '-xzf', archive, '--strip-components=1', '-C', native]);
  rmSync(archive);
  mkdirSync(join(root, 'usr/local/bin'), { recursive: true });
  symlinkSync('/opt/patchbay/dist/patchbay.js', join(root, 'usr/local/bin/patchbay'));
}

/** `staged` is the package as it is published, and `work` a folder for the layers. */
export async function buildImage(
  architecture: Architecture,
  staged: string,
  work: string,
  node?: string,
): Promise<Image> {
  const debs = await downloadPackages(architecture);
  const program =
    node ??
    (await ensureImageNode(architecture).catch((cause: unknown) => {
      const remedy = `name one with --node ${architecture}=PATH, or leave ${architecture} out of --arch`;
      throw new Error(`no Node.js for ${architecture} could be fetched; ${remedy}`, { cause });
    }));
  if (!program.endsWith('/bin/node') || !existsSync(program))
    throw new Error(`${program} is not the bin/node of an unpacked Node.js`);
  const layer = (name: string, fill: (root: string) => Promise<void>) =>
    packLayer(join(work, `${architecture}-${name}`), fill);
  const layers = [
    await layer('system', (root) => addSystem(root, debs)),
    await layer('node', (root) => addFromPrefix(root, join(program, '../..'), 'bin/node')),
    await layer('app', (root) => addApp(root, staged, architecture)),
  ];
  return { architecture, layers, config: { Entrypoint: ['patchbay'] } };
}
