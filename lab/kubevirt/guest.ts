// A guest with one NIC. It is a network namespace, so its TCP connections are real and stay as they are when it moves.
import { type ChildProcess, spawn } from 'node:child_process';
import type { Shell } from '../cluster/shell.ts';
import { Netns } from '../netns.ts';
import { until } from '../process.ts';
import { ensureDebianPackages } from '../setup/debian.ts';
import { bindBridge, NetnsShell, type Offer } from './handler.ts';

const PORT = 7;

const SERVER = `require('net').createServer((peer) => peer.on('error', () => {}).pipe(peer))
  .listen(${PORT}, () => console.log('listening'))`;

const CLIENT = `for (const host of process.argv.slice(1)) {
  const socket = require('net').connect({ host, port: ${PORT}, noDelay: true });
  socket.on('data', () => console.log('echo', host));
  socket.on('error', ({ code }) => console.log('broken', host, code));
  setInterval(() => socket.write('.'), 20);
}`;

/** The RARP broadcast with which QEMU announces a guest. It moves the MAC in bridges, and corrects no ARP entry. */
const ANNOUNCE = `import socket, sys
mac = bytes.fromhex(sys.argv[1].replace(':', ''))
wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
wire.bind(('eth0', 0))
wire.send((b'\\xff' * 6 + mac + bytes.fromhex('80350001080006040003') + (mac + bytes(4)) * 2).ljust(60, b'\\0'))`;

class Script implements Disposable {
  output = '';
  readonly #child: ChildProcess;

  constructor(shell: Shell, source: string, args: readonly string[] = []) {
    const command = shell.commandLine([process.execPath, '-e', source, ...args]);
    this.#child = spawn('setpriv', ['--pdeathsig=KILL', ...command]);
    this.#child.stdout?.on('data', (chunk) => (this.output += String(chunk)));
  }

  [Symbol.dispose](): void {
    this.#child.kill('SIGKILL');
  }
}

/** A TCP connection to each of a guest's addresses, which sends all the time and never reconnects. */
export class Connections extends Script {
  readonly #hosts: readonly string[];

  constructor(from: NetnsShell, hosts: readonly string[]) {
    super(from, CLIENT, hosts);
    this.#hosts = hosts;
  }

  /** Waits for fresh echoes on each. Throws if one has broken. */
  async echo(timeout = 30_000): Promise<void> {
    const start = this.output.length;
    const broken = () => /^broken .*/m.exec(this.output)?.[0];
    const echoed = (host: string) => this.output.slice(start).split(`echo ${host}\n`).length > 5;
    await until('echoes', () => broken() ?? this.#hosts.every(echoed), { timeout });
    if (broken()) throw new Error(`a connection is ${broken()}`);
  }
}

export const prepareGuests = () => ensureDebianPackages(['python3-minimal']);

/** Where a guest can run: a launcher Pod's tap. */
export interface Seat extends Offer {
  readonly tap: string;
}

export class Guest implements Disposable {
  readonly #netns = new Netns();
  readonly shell = new NetnsShell(this.#netns.path);
  #server: Script | undefined;
  #seat: Seat | undefined;
  #mac = '';
  #taps = 0;

  constructor() {
    // Only `eth0` is the guest's. The bridge is its QEMU, behind which the carrier never drops.
    this.#netns.exec(['sh', '-c', 'echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6']);
    this.#netns.ip(
      'link add qemu up arp off type bridge mcast_snooping 0',
      'link add eth0 type veth peer name nic',
      'link set nic master qemu up',
    );
  }

  /** Has virt-handler take over the Pod's link for one of the VM's networks. A veth stands for the tap. */
  async prepare(pod: NetnsShell, network: string): Promise<Seat> {
    const tap = `seat${this.#taps++}`;
    const makeTap = (name: string) =>
      pod.batch(`link add ${name} type veth peer name ${tap} netns ${this.#netns.name}`);
    return { ...(await bindBridge(pod, network, makeTap)), tap };
  }

  /** `more` are addresses that the guest sets itself, as by cloud-init. */
  async boot(seat: Seat, more: readonly string[] = []): Promise<void> {
    this.#mac = seat.mac;
    this.#seat = seat;
    await this.shell.sh(
      'echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6; echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_dad',
    );
    await this.shell.batch(
      `link set ${seat.tap} master qemu up`,
      `link set eth0 address ${seat.mac} up`,
      ...[seat.address ?? [], more].flat().map((address) => `address add ${address} dev eth0`),
    );
    const server = new Script(this.shell, SERVER);
    this.#server = server;
    await until('the guest to listen', () => server.output.includes('listening'));
  }

  /** The end of a migration: the guest leaves its tap for this one, and QEMU announces it. */
  async moveTo(seat: Seat): Promise<void> {
    await this.shell.batch(`link set ${this.#seat?.tap} down`, `link set ${seat.tap} master qemu up`);
    this.#seat = seat;
    await until('the tap to pass frames', async () => (await this.shell.link(seat.tap))?.operstate === 'UP');
    for (let round = 0; round < 5; round++) await this.shell.exec(['python3', '-c', ANNOUNCE, this.#mac]);
  }

  [Symbol.dispose](): void {
    this.#server?.[Symbol.dispose]();
    this.#netns.delete();
  }
}
