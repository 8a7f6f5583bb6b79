import { isRoot } from '../../lab/process.ts';
import { ensureCniPlugins, ensureCompiler, ensureWitnesses } from '../../lab/setup/programs.ts';

export default async function setup() {
  if (!isRoot()) throw new Error('The kernel suite needs root: it makes network namespaces.');
  await ensureWitnesses();
  await ensureCompiler();
  await ensureCniPlugins();
}
