// `enter SOCKET COMMAND...` runs a command in the guest as ssh would, with its output, status and signals.
import { randomUUID } from 'node:crypto';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { buffer } from 'node:stream/consumers';
import { decode, encode, type Reply } from './protocol.ts';

const [path = '', ...command] = process.argv.slice(2);
const id = randomUUID();
const socket = connect(path);
process.exitCode = 255;

createInterface(socket)
  .on('error', (error: Error) => console.error(`the guest is gone: ${error.message}`))
  .on('line', (line) => {
    const { stdout, stderr, code } = decode<Reply>(line);
    if (stdout) process.stdout.write(stdout);
    if (stderr) process.stderr.write(stderr);
    if (code === undefined) return;
    process.exitCode = code;
    socket.destroy();
  });

void buffer(process.stdin).then((stdin) => {
  socket.write(encode({ id, command, stdinBase64: stdin.toString('base64') }));
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(signal, () => socket.write(encode({ id, signal })));
  }
});
