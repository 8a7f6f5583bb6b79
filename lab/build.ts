import { cpSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { run } from './process.ts';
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

/** Builds the checkout as it is now into `app`, laid out as an installed package. dist/ is left alone. */
export async function buildApp(app: string): Promise<void> {
  await ensureCompiler();
  mkdirSync(app, { recursive: true });
  await run([...tsx, join(repository, 'scripts/build.ts'), join(app, 'dist')]);
  const koffi = ['koffi', `@koromix/koffi-linux-${process.arch}`].map((name) => `node_modules/${name}`);
  for (const path of ['package.json', ...koffi]) {
    cpSync(join(repository, path), join(app, path), { recursive: true, dereference: true });
  }
}
