import { cpSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { goArch } from '../scripts/host/architecture.ts';
import { cached } from '../scripts/host/cache.ts';
import { ensureCompiler } from '../scripts/host/debian.ts';
import { repository, scratchFolder } from '../scripts/host/workspace.ts';
import { installKoffi } from '../scripts/release/npm.ts';
import { run } from './process.ts';

export * from '../scripts/host/workspace.ts';

/** The `patchbay` command of a folder that `buildApp` filled. */
export const commandIn = (app: string) => join(app, 'dist/patchbay.js');

/** Builds `source` as it is now into `app`, laid out as an installed package. Its dist/ is left alone. */
export async function buildApp(app: string, source = repository): Promise<void> {
  await ensureCompiler();
  mkdirSync(app, { recursive: true });
  await run([process.execPath, 'scripts/launch.js', 'scripts/build.ts', join(app, 'dist')], { cwd: source });
  cpSync(join(source, 'package.json'), join(app, 'package.json'));
  await installKoffi(app, goArch, source);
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
