#!/usr/bin/env node
import { setMaxListeners } from 'node:events';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Command, Option } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import type { AgentOptions } from '../agent/options.ts';
import type { ControllerOptions } from '../controller/duty.ts';
import type { Install } from '../install/workloads.ts';
import { messageOf } from '../model/fault.ts';
import { printable } from '../model/text.ts';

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

function withNodeOptions(command: Command): Command {
  const mode = new Option('--mode <mode>', 'be the CNI of the node, or a delegate of another such as Multus');
  return command
    .addOption(mode.choices(['primary', 'delegate']).default('primary'))
    .addOption(folder('--cni-bin-dir', "the runtime's plugin folder", '/opt/cni/bin'))
    .addOption(folder('--cni-conf-dir', "the runtime's config folder", '/etc/cni/net.d'))
    .addOption(folder('--kubelet-dir', "the kubelet's root folder", '/var/lib/kubelet'));
}

function withRoleOptions(command: Command): Command {
  return command
    .option('--kubeconfig <file>', "how to reach the API server (default: the Pod's ServiceAccount)")
    .addOption(
      new Option('--log-level <level>', 'the least that is logged')
        .choices(['debug', 'info', 'warn', 'error'])
        .default('info'),
    );
}

const program = new Command('patchbay')
  .description(manifest.description)
  .version(manifest.version)
  .showHelpAfterError('(see --help)');

withNodeOptions(withRoleOptions(program.command('agent')))
  .description("attach networks to this node's Pods")
  .requiredOption('--node-name <name>', "this node's name in the cluster")
  .addOption(folder('--nad-conf-dir', 'configs for NADs that have none', '/etc/cni/multus/net.d'))
  .addOption(folder('--state-dir', 'the journal and what else outlives a reboot', '/var/lib/patchbay'))
  .addOption(folder('--run-dir', "the agent's socket", '/run/patchbay'))
  .option('--runtime-socket <path>', "the CRI socket (default: containerd's, k3s's or CRI-O's)")
  .option('--metrics-address <host:port>', 'serve Prometheus metrics at /metrics')
  .action(async (options: AgentOptions) => {
    if (process.getuid?.() !== 0)
      throw new Error('the agent manages network interfaces, and must run as root');
    const { runAgent } = await import('../agent/run.ts');
    const shim = fileURLToPath(new URL(`shim/patchbay-${process.arch}`, import.meta.url));
    await runUntilStopped((signal) => runAgent(options, shim, signal));
  });

withRoleOptions(program.command('controller'))
  .description("do the cluster's share of the work, such as reclaiming addresses")
  .action(async (options: ControllerOptions) => {
    const { runController } = await import('../controller/run.ts');
    await runUntilStopped((signal) => runController(options, signal));
  });

withNodeOptions(program.command('manifests'))
  .description('print the install as YAML, for kubectl apply')
  .option('--crds', 'print only the CustomResourceDefinitions')
  .option('--image <image>', 'the image to run', `patchbay:${manifest.version}`)
  .option('-n, --namespace <name>', 'the namespace to install into', 'patchbay-system')
  .action(async (options: Install & { readonly crds?: boolean }) => {
    const [{ crdManifests, installManifests }, { stringify }] = await Promise.all([
      import('../install/manifests.ts'),
      import('./yaml.ts'),
    ]);
    process.stdout.write(stringify(options.crds ? crdManifests() : installManifests(options)));
  });

function withClusterOptions(command: Command): Command {
  return command
    .option('--kubeconfig <file>', 'how to reach the API server (default: as kubectl does)')
    .option('--context <name>', "the kubeconfig's context to use");
}

const migration = withClusterOptions(program.command('migration'))
  .description('the network for the live migration of VMs')
  .configureHelp({ showGlobalOptions: true });

migration
  .command('address <node>')
  .description('print the address to migrate to')
  .action(async (node: string) => {
    const { migrationAddress } = await import('./migration.ts');
    process.stdout.write(`${await migrationAddress(node, migration.opts())}\n`);
  });

migration
  .command('check <source> <target>')
  .description('say whether full-size packets pass between two nodes')
  .action(async (source: string, target: string) => {
    const { migrationCheck } = await import('./migration.ts');
    process.stdout.write(`${await migrationCheck(source, target, migration.opts())}\n`);
  });

// The reader of a pipe, such as `head`, may leave early.
process.stdout.on('error', () => process.exit(0));
await program.parseAsync().catch((error: unknown) => {
  process.stderr.write(`patchbay: ${printable(messageOf(error))}\n`);
  process.exit(1);
});
