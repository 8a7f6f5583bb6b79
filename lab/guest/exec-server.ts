// Runs inside the guest, bundled, and runs the commands that arrive on the serial port.
import { type ChildProcess, spawn } from 'node:child_process';
import { createReadStream, existsSync, openSync, readdirSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { createInterface } from 'node:readline';
import { until } from '../process.ts';
import { servePodResources } from './pod-resources.ts';
import { BOOTED, decode, encode, type Request, type Reply } from './protocol.ts';

const port = openSync(`/dev/${readdirSync('/sys/class/virtio-ports')[0]}`, 'r+');
const running = new Map<string, ChildProcess>();
const send = (reply: Reply) => writeFileSync(port, encode(reply));

function start(id: string, [program = '', ...args]: readonly string[], stdin: Buffer): void {
  const child = spawn(program, args);
  running.set(id, child);
  child.stdout.setEncoding('utf8').on('data', (stdout: string) => send({ id, stdout }));
  child.stderr.setEncoding('utf8').on('data', (stderr: string) => send({ id, stderr }));
  child.stdin.on('error', () => {}).end(stdin);
  child.on('error', (error) => send({ id, stderr: error.message }));
  child.on('close', (code, signal) => {
    running.delete(id);
    send({ id, code: signal ? 128 + constants.signals[signal] : (code ?? 1) });
  });
}

createInterface(createReadStream('', { fd: port })).on('line', (line) => {
  const request = decode<Request>(line);
  if ('signal' in request) running.get(request.id)?.kill(request.signal);
  else start(request.id, request.command, Buffer.from(request.stdinBase64, 'base64'));
});
void servePodResources()
  .then(() => until('the boot to end', () => existsSync('/run/booted')))
  .then(() => send({ id: BOOTED }));
