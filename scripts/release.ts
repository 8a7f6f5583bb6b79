// Builds a release of the version in package.json: the package, the chart, the image and an SBOM.
// It publishes nothing.
import { cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Option, program } from 'commander';
import manifest from '../package.json' with { type: 'json' };
import { type Architecture, ARCHITECTURES, goArch } from './host/architecture.ts';
import { ensureCompiler, ensureDebianPackages } from './host/debian.ts';
import { attempt, findProgram, run } from './host/process.ts';
import { repository, scratchFolder, tsx } from './host/workspace.ts';
import { compilerRuntime, unpackMusl } from './release/debian.ts';
import { baseLayersIn, buildBase, buildImage } from './release/image.ts';
import { NODE_VERSION } from './release/node.ts';
import { bundledPackages, installKoffi } from './release/npm.ts';
import { type Image, packImage, sha256 } from './release/oci.ts';
import { type Component, cycloneDx } from './release/sbom.ts';
import { compileShim, NATIVE_COMPILER } from './shim.ts';

const { name, version } = manifest;
const options = program
  .name('npm run release --')
  .option(
    '--image <name>',
    "the image's name with no tag, which the chart then defaults to",
    'localhost/patchbay',
  )
  .addOption(
    new Option('--arch <names...>', 'the architectures')
      .choices(Object.keys(ARCHITECTURES))
      .default(Object.keys(ARCHITECTURES)),
  )
  .option(
    '--node <arch=path...>',
    `a Node.js to put in an architecture's image, in place of ${NODE_VERSION}`,
    [],
  )
  .option('--out <folder>', 'where the files go', join(repository, 'release'))
  .parse()
  .opts<{ image: string; arch: Architecture[]; node: string[]; out: string }>();
const out = resolve(options.out);
const image = `${options.image}:${version}`;

/** Returns what is linked into it. */
async function buildShim(dist: string, architecture: Architecture): Promise<Component[]> {
  const { gnu } = ARCHITECTURES[architecture];
  const compiler = architecture === goArch ? NATIVE_COMPILER : `${gnu}-gcc`;
  if (architecture !== goArch && !findProgram(compiler))
    await ensureDebianPackages([`gcc-${gnu.replace('_', '-')}`]);
  using root = scratchFolder('musl');
  const musl = await unpackMusl(root.path, architecture);
  compileShim(dist, architecture, compiler, root.path);
  cpSync(join(root.path, 'usr/share/doc/musl-dev/copyright'), join(dist, 'shim/musl-copyright'));
  return [musl, ...(await compilerRuntime(compiler))];
}

/** Lays out the npm package in `staged`, and returns what is compiled into it. */
async function stagePackage(staged: string): Promise<Component[]> {
  await ensureCompiler();
  await run([...tsx, join(repository, 'scripts/build.ts'), join(staged, 'dist')]);
  const components = bundledPackages(join(staged, 'dist'));
  for (const architecture of new Set([goArch, ...options.arch]))
    components.push(...(await buildShim(join(staged, 'dist'), architecture)));
  for (const path of ['deploy', 'examples', 'LICENSE', 'README.md'])
    cpSync(join(repository, path), join(staged, path), { recursive: true });
  for (const values of ['dist', 'deploy'].map((folder) => join(staged, folder, 'chart/values.yaml')))
    writeFileSync(
      values,
      readFileSync(values, 'utf8').replace(/^#.*\nimage: ''$/m, () => `image: ${JSON.stringify(image)}`),
    );
  writeFileSync(
    join(staged, 'package.json'),
    JSON.stringify({ ...manifest, scripts: undefined, devDependencies: undefined }, null, 2),
  );
  return components;
}

/** The commit that is being built, unless the checkout differs from it or is not in Git. */
async function revision(): Promise<string | undefined> {
  if (!findProgram('git') || !existsSync(join(repository, '.git'))) return undefined;
  const git = (...args: string[]) => attempt(['git', ...args], { cwd: repository });
  const status = await git('status', '--porcelain');
  if (status.code !== 0 || status.stdout) return undefined;
  return (await git('rev-parse', 'HEAD')).stdout.trim();
}

const provenance = { created: new Date().toISOString(), revision: await revision() };
using scratch = scratchFolder('release');
const staged = join(scratch.path, 'package');
const files = {
  package: `${name}-${version}.tgz`,
  chart: `patchbay-${version}.tgz`,
  image: `patchbay-${version}.oci.tar`,
  sbom: `patchbay-${version}.cdx.json`,
};
mkdirSync(out, { recursive: true });
const inPackage = await stagePackage(staged);
await run(['npm', 'pack', '--pack-destination', out], { cwd: staged });
await run([
  'tar',
  '-C',
  join(staged, 'deploy'),
  '--transform=s/^chart/patchbay/',
  '-czf',
  join(out, files.chart),
  'chart',
]);
const images: Image[] = [];
const inImages = new Map<Architecture, Component[]>();
for (const architecture of options.arch) {
  const node = options.node
    .find((pair) => pair.startsWith(`${architecture}=`))
    ?.slice(architecture.length + 1);
  const folder = join(scratch.path, architecture);
  const inBase = await buildBase(folder, architecture, node && resolve(node));
  const app = join(folder, 'installed');
  for (const path of ['package.json', 'LICENSE', 'dist'])
    cpSync(join(staged, path), join(app, path), { recursive: true });
  const koffi = await installKoffi(app, architecture, repository);
  images.push(await buildImage(folder, architecture, baseLayersIn(folder), app, provenance));
  inImages.set(architecture, [...inBase, ...koffi]);
}
const sbom = cycloneDx({ image: options.image, created: provenance.created, inPackage, inImages });
writeFileSync(join(out, files.sbom), `${JSON.stringify(sbom, null, 2)}\n`);
await packImage(join(out, files.image), image, images);
const sums = Object.values(files).map((file) => `${sha256(readFileSync(join(out, file)))}  ${file}\n`);
writeFileSync(join(out, 'SHA256SUMS'), sums.join(''));
for (const [what, file] of Object.entries(files)) console.log(`${what.padEnd(8)} ${join(out, file)}`);
