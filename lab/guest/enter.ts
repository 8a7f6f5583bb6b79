// `enter SOCKET COMMAND...` runs a command in the guest as ssh would, with its output, status and signals.
import { text } from 'node:stream/consumers';
import { startInGuest } from './client.ts';

const [socket = '', ...command] = process.argv.slice(2);

void text(process.stdin).then(async (stdin) => {
  const running = startInGuest(socket, command, stdin, ({ stdout = '', stderr = '' }) => {
    process.stdout.write(stdout);
    process.stderr.write(stderr);
  });
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const)
    process.on(signal, () => running.kill(signal));
  process.exitCode = await running.exited;
});
