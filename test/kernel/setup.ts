import { isRoot } from '../../lab/process.ts';
import { ensureCniPlugins, ensureCompiler, ensureNetworkTools } from '../../lab/setup/programs.ts';

export default async function setup() {
  if (!isRoot()) throw new Error('The kernel suite needs root: it makes network namespaces.');
  await ensureNetworkTools();
  await ensureCompiler();
  await ensureCniPlugins();
}
