// Calls a CNI config list as a container runtime does, for tests that have no runtime or need its exact answers.
import type { Shell } from './cluster/shell.ts';
import { trustJson } from './cluster/shell.ts';

export const OWN_CONFIG = '/etc/cni/net.d/00-0-patchbay.conflist';
export const ANNOTATIONS_CAPABILITY = 'io.kubernetes.cri.pod-annotations';

export interface ConfigList {
  readonly cniVersion: string;
  readonly name: string;
  readonly plugins: readonly { readonly type: string }[];
}

export interface ChainCall {
  readonly env: Readonly<Record<string, string>>;
  /** Without them, the shim asks the agent about every Pod. */
  readonly annotations?: Readonly<Record<string, string>>;
}

/** ADD passes each member's result to the next, and DEL runs in reverse. Gives the last reply, or the first failure's. */
export async function callChain(
  shell: Shell,
  { cniVersion, name, plugins }: ConfigList,
  command: 'ADD' | 'DEL',
  { env, annotations }: ChainCall,
): Promise<{ code: number; stdout: string }> {
  let reply = { code: 0, stdout: '' };
  for (const plugin of command === 'ADD' ? plugins : plugins.toReversed()) {
    const prevResult = reply.stdout.trim() ? trustJson<object>(reply.stdout) : undefined;
    const runtimeConfig =
      plugin.type === 'patchbay' && annotations ? { [ANNOTATIONS_CAPABILITY]: annotations } : undefined;
    const stdin = JSON.stringify({ ...plugin, cniVersion, name, prevResult, runtimeConfig });
    reply = await shell.attempt([`/opt/cni/bin/${plugin.type}`], {
      env: { CNI_COMMAND: command, CNI_PATH: '/opt/cni/bin', ...env },
      stdin,
    });
    if (reply.code !== 0) break;
  }
  return reply;
}
