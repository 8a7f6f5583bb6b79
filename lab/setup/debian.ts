import { ensureDebianPackages } from '../../scripts/host/debian.ts';
import { findProgram } from '../process.ts';

export { ensureDebianPackages };

/**
 * Installs the package of each program that is not on PATH, as in `{ ip: 'iproute2' }`. A program that came
 * another way is left alone: Debian's containerd would displace Docker's.
 */
export function ensurePrograms(
  packageOf: Readonly<Record<string, string>>,
  companions: readonly string[] = [],
): Promise<void> {
  const missing = Object.entries(packageOf).filter(([program]) => !findProgram(program));
  return ensureDebianPackages([...new Set(missing.map(([, name]) => name)), ...companions]);
}
