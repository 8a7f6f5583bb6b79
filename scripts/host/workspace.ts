import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const repository = fileURLToPath(new URL('../..', import.meta.url));

/** What runs a TypeScript file from any folder. */
export const tsx = [process.execPath, '--import', join(repository, 'node_modules/tsx/dist/loader.mjs')];

/** A temporary folder, removed when disposed of. */
export function scratchFolder(label: string): { path: string } & Disposable {
  const path = mkdtempSync(join(tmpdir(), `patchbay-${label}-`));
  return { path, [Symbol.dispose]: () => rmSync(path, { recursive: true, force: true }) };
}
