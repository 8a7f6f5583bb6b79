// Runs inside the guest, bundled, and runs the commands that arrive on the serial port.
import { createReadStream, existsSync, openSync, readdirSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { StringDecoder } from 'node:string_decoder';
import { launch } from '../../src/linux/spawn.ts';
import { until } from '../process.ts';
import { servePodResources } from './pod-resources.ts';
import { BOOTED, decode, encode, type Request, type Reply } from './protocol.ts';

const port = openSync(`/dev/${readdirSync('/sys/class/virtio-ports')[0]}`, 'r+');
const running = new Map<string, number>();
const send = (reply: Reply) => writeFileSync(port, encode(reply));

/** Under emulation, Node's own `spawn` takes a quarter of a second to fork. */
async function run(id: string, [program, ...args]: readonly string[], stdin: string): Promise<number> {
  const child = launch(`/usr/bin/${program}`, args, {});
  running.set(id, child.pid);
  child.stdin.on('error', () => {});
  child.stdin.end(stdin);
  const forward = (stream: 'stdout' | 'stderr') =>
    new Promise<void>((resolve) => {
      const decoder = new StringDecoder();
      child[stream].on('data', (chunk) => send({ id, [stream]: decoder.write(chunk) }));
      child[stream].on('close', resolve);
    });
  const [status] = await Promise.all([
    child.exited.finally(() => running.delete(id)),
    forward('stdout'),
    forward('stderr'),
  ]);
  return typeof status === 'number' ? status : 128;
}

createInterface(createReadStream('', { fd: port })).on('line', (line) => {
  const request = decode<Request>(line);
  const { id } = request;
  const pid = running.get(id);
  if ('command' in request) void run(id, request.command, request.stdin).then((code) => send({ id, code }));
  else if (pid) process.kill(pid, request.signal);
});
void servePodResources()
  .then(() => until('the boot to end', () => existsSync('/run/booted')))
  .then(() => send({ id: BOOTED }));
