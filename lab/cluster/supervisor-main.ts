// The process that stays with a lab. It runs in the control plane's network namespace and shares the lock.
// Its owner sends it a socket that listens on the machine's loopback interface, which it forwards to the API
// server. It removes the lab when the owner goes, unless the lab is kept, and on SIGTERM.
import { existsSync } from 'node:fs';
import { connect, Server, type Socket } from 'node:net';
import { join } from 'node:path';
import { API_ADDRESS, API_PORT, KEPT_MARK } from './layout.ts';
import { keepPodLogs } from './logs.ts';
import { tearDown } from './teardown.ts';

const [logs = '', ...workers] = process.argv.slice(2);

function forward(client: Socket): void {
  const server = connect({ host: API_ADDRESS, port: API_PORT, noDelay: true });
  client.setNoDelay().pipe(server).pipe(client);
  client.on('error', () => server.destroy());
  server.on('error', () => client.destroy());
}

const keepLogs = () => workers.forEach((worker) => keepPodLogs(join(logs, worker)));

let ending: Promise<never> | undefined;
function end(): void {
  keepLogs();
  ending ??= tearDown().then(() => process.exit(0));
}

function ownerLeft(): void {
  if (!existsSync(KEPT_MARK)) end();
}

setInterval(keepLogs, 1000);
process.on('SIGTERM', end).on('disconnect', ownerLeft);
process.on('message', (_message, listener) => {
  if (listener instanceof Server) listener.on('connection', forward);
  process.send?.('forwarding');
});
if (process.connected) process.send?.('started');
else ownerLeft();
