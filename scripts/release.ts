// Builds a release of the version in package.json: the package, the chart and the image. It publishes nothing.
import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Option, program } from 'commander';
import manifest from '../package.json' with { type: 'json' };
import { repository, scratchFolder, tsx } from '../lab/build.ts';
import { type Image, packImage, sha256 } from '../lab/oci.ts';
import { run } from '../lab/process.ts';
import { ensurePrograms } from '../lab/setup/debian.ts';
import { type Architecture, ARCHITECTURES, ensureCompiler, goArch } from '../lab/setup/programs.ts';
import { buildImage } from './release/image.ts';
import { compileShim } from './shim.ts';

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
    "a Node.js to put in an architecture's image, in place of the current LTS",
    [],
  )
  .option('--out <folder>', 'where the files go', join(repository, 'release'))
  .parse()
  .opts<{ image: string; arch: Architecture[]; node: string[]; out: string }>();
const out = resolve(options.out);
const image = `${options.image}:${version}`;

async function stagePackage(staged: string): Promise<void> {
  await ensureCompiler();
  await run([...tsx, join(repository, 'scripts/build.ts'), join(staged, 'dist')]);
  for (const architecture of options.arch.filter((one) => one !== goArch)) {
    const { node, gnu } = ARCHITECTURES[architecture];
    await ensurePrograms({ [`${gnu}-gcc`]: `gcc-${gnu.replace('_', '-')}` }, [
      `libc6-dev-${architecture}-cross`,
    ]);
    compileShim(join(staged, 'dist'), node, `${gnu}-gcc`);
  }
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
}

using scratch = scratchFolder('release');
const staged = join(scratch.path, 'package');
const files = {
  package: `${name}-${version}.tgz`,
  chart: `patchbay-${version}.tgz`,
  image: `patchbay-${version}.oci.tar`,
};
mkdirSync(out, { recursive: true });
await stagePackage(staged);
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
for (const architecture of options.arch) {
  const node = options.node
    .find((pair) => pair.startsWith(`${architecture}=`))
    ?.slice(architecture.length + 1);
  images.push(await buildImage(architecture, staged, scratch.path, node && resolve(node)));
}
await packImage(join(out, files.image), image, images);
const sums = Object.values(files).map((file) => `${sha256(readFileSync(join(out, file)))}  ${file}\n`);
writeFileSync(join(out, 'SHA256SUMS'), sums.join(''));
for (const [what, file] of Object.entries(files)) console.log(`${what.padEnd(8)} ${join(out, file)}`);
