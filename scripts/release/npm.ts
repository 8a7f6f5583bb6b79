// The npm packages that Patchbay ships: those in its bundle, and koffi beside it.
import { createHash } from 'node:crypto';
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { Metafile } from 'esbuild';
import * as z from 'zod';
import { type Architecture, ARCHITECTURES } from '../host/architecture.ts';
import { run } from '../host/process.ts';
import { type Component, licensed, purl } from './sbom.ts';

const Manifest = z.object({ name: z.string(), version: z.string(), license: z.string().optional() });

const manifestIn = (folder: string) =>
  Manifest.parse(JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8')));

function componentIn(folder: string): Component {
  const { name, version, license } = manifestIn(folder);
  return { type: 'library', name, version, purl: purl('npm', name, version), licenses: licensed(license) };
}

/**
 * Gives each package that has code in the bundle a folder in `dist`/bundled, with its licence and a short
 * package.json. Scanners find npm packages by that file, and cannot see into a bundle.
 */
export function recordBundledPackages({ outputs }: Metafile, root: string, dist: string): void {
  const folders = Object.values(outputs)
    .flatMap(({ inputs }) => Object.entries(inputs))
    .filter(([, { bytesInOutput }]) => bytesInOutput > 0)
    .flatMap(([path]) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []);
  for (const folder of new Set(folders)) {
    const source = join(root, folder);
    const manifest = manifestIn(source);
    const target = join(dist, 'bundled', `${manifest.name}@${manifest.version}`);
    mkdirSync(target, { recursive: true });
    writeFileSync(join(target, 'package.json'), `${JSON.stringify(manifest, null, 2)}\n`);
    for (const notice of readdirSync(source).filter((file) => /^(licen[cs]e|notice)/i.test(file)))
      cpSync(join(source, notice), join(target, notice), { recursive: true });
  }
}

/** What `recordBundledPackages` recorded. */
export function bundledPackages(dist: string): Component[] {
  return readdirSync(join(dist, 'bundled'), { recursive: true, encoding: 'utf8' })
    .filter((path) => basename(path) === 'package.json')
    .toSorted()
    .map((path) => componentIn(join(dist, 'bundled', dirname(path))));
}

/** Installs in `app` the koffi of the checkout `source`, with its native module for `architecture`. */
export async function installKoffi(
  app: string,
  architecture: Architecture,
  source: string,
): Promise<Component[]> {
  const native = `@koromix/koffi-linux-${ARCHITECTURES[architecture].node}`;
  const components: Component[] = [];
  for (const name of ['koffi', native]) {
    const installed = join(source, 'node_modules', name);
    const target = join(app, 'node_modules', name);
    if (existsSync(installed)) cpSync(installed, target, { recursive: true, dereference: true });
    else await fetchLocked(source, name, target);
    components.push(componentIn(target));
  }
  return components;
}

const LockFile = z.object({ packages: z.record(z.string(), z.unknown()) });
const Locked = z.object({ version: z.string(), integrity: z.string() });

/** npm installs no package of another architecture, and `npm pack` does not read the lock file. */
async function fetchLocked(source: string, name: string, folder: string): Promise<void> {
  const { packages } = LockFile.parse(JSON.parse(readFileSync(join(source, 'package-lock.json'), 'utf8')));
  const { version, integrity } = Locked.parse(packages[`node_modules/${name}`]);
  mkdirSync(folder, { recursive: true });
  const file = await run(['npm', 'pack', '--silent', '--prefer-offline', `${name}@${version}`], {
    cwd: folder,
  });
  const archive = join(folder, file.trim());
  if (`sha512-${createHash('sha512').update(readFileSync(archive)).digest('base64')}` !== integrity)
    throw new Error(`${name}@${version} does not have the checksum that package-lock.json gives`);
  await run(['tar', '-xzf', archive, '--strip-components=1', '-C', folder]);
  rmSync(archive);
}
