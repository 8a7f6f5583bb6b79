import { cpSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { run } from './process.ts';
import { cached } from './setup/cache.ts';
import { ensureCompiler } from './setup/programs.ts';

export const repository = fileURLToPath(new URL('..', import.meta.url));

/** What runs a TypeScript file from any folder. */
export const tsx = [process.execPath, '--import', join(repository, 'node_modules/tsx/dist/loader.mjs')];

/** A temporary folder, removed when disposed of. */
export function scratchFolder(label: string): { path: string } & Disposable {
  const path = mkdtempSync(join(tmpdir(), `patchbay-${label}-`));
  return { path, [Symbol.dispose]: () => rmSync(path, { recursive: true, force: true }) };
}

/** The `patchbay` command of a folder that `buildApp` filled. */
export const commandIn = (app: string) => join(app, 'dist/patchbay.js');

/** Builds `source` as it is now into `app`, laid out as an installed package. Its dist/ is left alone. */
export async function buildApp(app: string, source = repository): Promise<void> {
  await ensureCompiler();
  mkdirSync(app, { recursive: true });
  await run([process.execPath, 'scripts/launch.js', 'scripts/build.ts', join(app, 'dist')], { cwd: source });
  const koffi = ['koffi', `@koromix/koffi-linux-${process.arch}`].map((name) => `node_modules/${name}`);
  for (const path of ['package.json', ...koffi]) {
    cpSync(join(source, path), join(app, path), { recursive: true, dereference: true });
  }
}

/** The cached build of a commit in this repository's history, made by its own scripts from its own lock file. */
export function buildCommit(commit: string): Promise<string> {
  return cached(`builds/${commit}`, commit, async (app) => {
    using source = scratchFolder('commit');
    const archive = join(source.path, 'source.tar');
    await run(['git', 'archive', '--output', archive, commit], { cwd: repository }).catch(
      (cause: unknown) => {
        const remedy = 'in a shallow clone, run `git fetch --unshallow`';
        throw new Error(`The commit ${commit} cannot be read from this repository; ${remedy}.`, { cause });
      },
    );
    await run(['tar', '-xf', archive], { cwd: source.path });
    await buildApp(app, source.path);
  });
}
