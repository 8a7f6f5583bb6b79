import type { Command } from 'commander';
import { collect, outputOption, timeoutOption } from './options.ts';

function editCommand(program: Command, usage: string, description: string): Command {
  return program
    .command(usage)
    .description(description)
    .option('--dry-run', 'print the plan, and change nothing')
    .option('--no-wait', 'return once the annotation is written')
    .addOption(timeoutOption(30))
    .addOption(outputOption('json', 'yaml', 'wide'));
}

function withEntryOptions(command: Command): Command {
  return command
    .option('--ips <addresses>', 'addresses to ask for, separated by commas', collect)
    .option('--mac <address>', 'the MAC to ask for')
    .option(
      '--default-route [gateways]',
      "take the Pod's default route, by default through the network's gateway",
    );
}

export function addEditCommands(program: Command): void {
  program.commandsGroup('Change:');
  const attach = withEntryOptions(editCommand(program, 'attach <pod> <network>', 'add a network to a Pod'))
    .option('-i, --interface <name>', "the interface's name (default: the next netN)")
    .action(async (pod: string, network: string) =>
      (await import('../edit/edit.ts')).attach(pod, network, attach.optsWithGlobals()),
    );

  const detach = editCommand(program, 'detach <pod> <interface>', 'remove an interface from a Pod').action(
    async (pod: string, name: string) =>
      (await import('../edit/edit.ts')).detach(pod, name, detach.optsWithGlobals()),
  );

  const set = withEntryOptions(
    editCommand(program, 'set <pod> <interface>', "change a Pod's interface; an empty value clears"),
  )
    .option('--no-default-route', 'give the default route back')
    .option('--network <network>', 'move it to another network')
    .action(async (pod: string, name: string) =>
      (await import('../edit/edit.ts')).set(pod, name, set.optsWithGlobals()),
    );

  const release = program
    .command('release <address>')
    .description('free an address whose claim is stuck')
    .option('--scope <name>', 'its network_name, where it is in use in several')
    .option('--force', 'free it although something may still be using it')
    .option('--dry-run', 'only say who holds it')
    .action(async (address: string) =>
      (await import('../addresses/release.ts')).release(address, release.optsWithGlobals()),
    );
}
