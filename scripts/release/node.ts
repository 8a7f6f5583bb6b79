// The image's Node.js: where it comes from, and what is recorded of it.
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import * as z from 'zod';
import { ARCHITECTURES, goArch } from '../host/architecture.ts';
import { cached } from '../host/cache.ts';
import { condaProgram, ensureCondaPackages } from '../host/conda.ts';
import { ensureDebianPackages } from '../host/debian.ts';
import { download, published } from '../host/download.ts';
import { findProgram, run } from '../host/process.ts';
import { type Component, componentList, licensed, purl } from './sbom.ts';

/**
 * 24.17.0 and 24.18.0 match no IPv6 address in a certificate (nodejs/node#64144), so they cannot reach the API
 * server of an IPv6 cluster. test/package/release.test.ts checks the release that is named here.
 */
export const NODE_VERSION = '24.16.0';

/** The path of the Node.js that the image runs: conda-forge's where there is conda, else the project's own build. */
export async function ensureImageNode(architecture = goArch): Promise<string> {
  const { node, conda } = ARCHITECTURES[architecture];
  const home = `nodejs-${NODE_VERSION}-${architecture}`;
  if (condaProgram())
    return join(await ensureCondaPackages(home, [`nodejs==${NODE_VERSION}`], conda), 'bin/node');
  const prefix = await cached(home, NODE_VERSION, async (folder) => {
    const base = `https://nodejs.org/dist/v${NODE_VERSION}`;
    const name = `node-v${NODE_VERSION}-linux-${node}.tar.gz`;
    console.error(`Downloading into ${folder}: ${base}/${name}`);
    const line = (await published(`${base}/SHASUMS256.txt`)).split('\n').find((sum) => sum.endsWith(name));
    const stdin = await download(`${base}/${name}`, line?.split(' ')[0]);
    mkdirSync(folder);
    await run(['tar', '-xzf', '-', '--strip-components=1', '--no-same-owner', '-C', folder], { stdin });
  });
  return join(prefix, 'bin/node');
}

/** Adds to `found` the file `path` of `prefix`, and the libraries there that it loads by a relative path. */
async function collectFiles(prefix: string, path: string, found: Set<string>): Promise<void> {
  if (found.has(path) || !existsSync(join(prefix, path))) return;
  found.add(path);
  const dynamic = await run(['readelf', '-d', join(prefix, path)], { env: { LC_ALL: 'C' } });
  for (const [, library = ''] of dynamic.matchAll(/\(NEEDED\).*\[(.+)]/g))
    await collectFiles(prefix, join('lib', library), found);
}

/** Read from the files, since a program of another architecture cannot be asked. */
function versionIn(prefix: string, files: readonly string[]): { file: string; version: string } {
  for (const file of files) {
    const version = /node\.js\/v(\d+\.\d+\.\d+)/.exec(readFileSync(join(prefix, file), 'latin1'))?.[1];
    if (version) return { file, version };
  }
  throw new Error(`${join(prefix, 'bin/node')} has no version of Node.js in it`);
}

const CondaRecord = z.object({
  name: z.string(),
  version: z.string(),
  build: z.string(),
  subdir: z.string(),
  license: z.string().optional(),
  files: z.array(z.string()),
});

/** conda-forge's Node.js has OpenSSL, ICU and others as packages of their own. These own `files`. */
function condaPackages(prefix: string, files: readonly string[]): Component[] {
  const records = join(prefix, 'conda-meta');
  if (!existsSync(records)) return [];
  const components: Component[] = [];
  for (const file of readdirSync(records).filter((name) => name.endsWith('.json'))) {
    const record = CondaRecord.parse(JSON.parse(readFileSync(join(records, file), 'utf8')));
    if (!record.files.some((path) => files.includes(path))) continue;
    const { name, version, build, subdir, license } = record;
    components.push({
      type: 'library',
      name,
      version,
      purl: purl('conda', name, version, { build, subdir }),
      licenses: licensed(license),
    });
  }
  return components;
}

/** Copies `program` and its own libraries to /usr/local in `root`. */
export async function addNode(root: string, program: string): Promise<Component[]> {
  if (!program.endsWith('/bin/node') || !existsSync(program))
    throw new Error(`${program} is not the bin/node of an unpacked Node.js`);
  if (!findProgram('readelf')) await ensureDebianPackages(['binutils']);
  const prefix = join(program, '../..');
  const target = join(root, 'usr/local');
  const found = new Set<string>();
  await collectFiles(prefix, 'bin/node', found);
  const files = [...found];
  for (const path of files) {
    mkdirSync(dirname(join(target, path)), { recursive: true });
    copyFileSync(join(prefix, path), join(target, path));
  }
  const { file, version } = versionIn(prefix, files);
  const records = join(target, 'share/sbom');
  mkdirSync(records, { recursive: true });
  // Syft and Grype look for the version in a file named node. In a shared build it is in libnode instead.
  if (file !== 'bin/node') symlinkSync(join('../..', file), join(records, 'node'));
  const node: Component = {
    type: 'application',
    name: 'node',
    version,
    purl: purl('generic', 'node', version),
    cpe: `cpe:2.3:a:nodejs:node.js:${version}:*:*:*:*:*:*:*`,
    licenses: licensed('MIT'),
  };
  const components = [node, ...condaPackages(prefix, files)];
  // Trivy reads any CycloneDX file that it finds in an image.
  writeFileSync(join(records, 'node.cdx.json'), JSON.stringify(componentList(components)));
  return components;
}
