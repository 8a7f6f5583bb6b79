import { findProgram, run } from './process.ts';
import { cached } from './cache.ts';

/** The path of micromamba or conda, if the machine has one. */
export const condaProgram = () => findProgram('micromamba') ?? findProgram('conda');

/** The prefix of the cached conda-forge environment `name` that holds `specs`; programs are in its `bin`. */
export function ensureCondaPackages(
  name: string,
  specs: readonly string[],
  platform?: string,
): Promise<string> {
  return cached(`conda/${name}`, specs.join(' '), async (prefix) => {
    const conda = condaProgram();
    if (!conda) throw new Error(`The lab needs ${specs.join(', ')} from conda-forge: install micromamba.`);
    console.error(`Installing from conda-forge into ${prefix}: ${specs.join(' ')}`);
    await run([
      'env',
      ...(platform ? [`CONDA_SUBDIR=${platform}`] : []),
      conda,
      'create',
      '-q',
      '-y',
      '-p',
      prefix,
      '--override-channels',
      '-c',
      'conda-forge',
      ...specs,
    ]);
  });
}
