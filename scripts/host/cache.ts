import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { lock } from './lock.ts';

export const cacheFolder = process.env['PATCHBAY_LAB_CACHE'] ?? '/var/cache/patchbay-lab';

/**
 * The cache's folder `name`, filled by `fill` once for each `recipe`. `fill` gets a path that does not exist
 * yet, and is run again if it was interrupted.
 */
export async function cached(
  name: string,
  recipe: string,
  fill: (folder: string) => Promise<unknown>,
): Promise<string> {
  const folder = join(cacheFolder, name);
  const stamp = join(folder, `.complete-${createHash('sha256').update(recipe).digest('hex').slice(0, 16)}`);
  if (existsSync(stamp)) return folder;
  using _lock = await lock(
    `patchbay-cache-${name.replaceAll('/', '-')}`,
    `Waiting for another set-up of ${name}.`,
  );
  if (existsSync(stamp)) return folder;
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(join(folder, '..'), { recursive: true });
  await fill(folder);
  writeFileSync(stamp, `${recipe}\n`);
  return folder;
}
