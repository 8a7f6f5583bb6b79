import { setMaxListeners } from 'node:events';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Command, Option } from 'commander';
import type { AgentOptions } from '../../agent/options.ts';
import { tuneV8 } from '../../agent/v8.ts';
import type { ControllerOptions } from '../../controller/options.ts';
import { modeOption } from './options.ts';

/** Runs a role until it is told to stop. Its watches and timers end with the process. */
async function runUntilStopped(role: (signal: AbortSignal) => Promise<void>): Promise<never> {
  const stop = new AbortController();
  setMaxListeners(Infinity, stop.signal);
  for (const signal of ['SIGTERM', 'SIGINT']) process.once(signal, () => stop.abort());
  await role(stop.signal);
  process.exit(0);
}

function folder(flag: string, description: string, fallback: string): Option {
  return new Option(`${flag} <folder>`, description).default(fallback).argParser((path) => resolve(path));
}

function role(program: Command, name: string, description: string): Command {
  const level = new Option('--log-level <level>', 'the least that is logged');
  return program
    .command(name)
    .description(description)
    .addOption(modeOption().default('primary'))
    .option('--metrics-address <host:port>', 'serve /metrics, /healthz and /readyz')
    .addOption(level.choices(['debug', 'info', 'warn', 'error']).default('info'))
    .option('--no-kubevirt', "leave KubeVirt's objects alone, and need none of its rights")
    .option('--no-neutron', 'serve no Neutron network, and need none of its rights')
    .hook('preAction', () => {
      if (Object.keys(program.opts()).some((key) => key !== 'kubeconfig'))
        throw new Error(`the ${name} takes its context and namespace from the kubeconfig's current-context`);
    });
}

export function addRoleCommands(program: Command, dist: URL): void {
  program.commandsGroup('Run:');
  const agent = role(program, 'agent', "attach networks to this node's Pods")
    .requiredOption('--node-name <name>', "this node's name in the cluster")
    .option('--pod-name <name>', "the agent's own Pod, by which it tells an uninstall from an upgrade")
    .addOption(folder('--cni-bin-dir', "the runtime's plugin folder", '/opt/cni/bin'))
    .addOption(folder('--cni-conf-dir', "the runtime's config folder", '/etc/cni/net.d'))
    .addOption(folder('--kubelet-dir', "the kubelet's root folder", '/var/lib/kubelet'))
    .addOption(folder('--nad-conf-dir', 'configs for NADs that have none', '/etc/cni/multus/net.d'))
    .addOption(folder('--multus-dir', "Multus's cache, to adopt Pods from", '/var/lib/cni/multus'))
    .addOption(folder('--state-dir', 'the journal and what else outlives a reboot', '/var/lib/patchbay'))
    .addOption(folder('--run-dir', "the agent's sockets", '/run/patchbay'))
    .option('--runtime-socket <path>', 'the CRI socket (default: whichever usual one answers)');
  agent.action(async () => {
    if (process.getuid?.() !== 0)
      throw new Error('the agent manages network interfaces, and must run as root');
    tuneV8();
    const { runAgent } = await import('../../agent/run.ts');
    const shim = fileURLToPath(new URL(`shim/patchbay-${process.arch}`, dist));
    await runUntilStopped((signal) => runAgent(agent.optsWithGlobals<AgentOptions>(), shim, signal));
  });

  const controller = role(
    program,
    'controller',
    "do the cluster's share of the work, such as reclaiming addresses",
  );
  controller.action(async () => {
    const { runController } = await import('../../controller/run.ts');
    await runUntilStopped((signal) => runController(controller.optsWithGlobals<ControllerOptions>(), signal));
  });
}
