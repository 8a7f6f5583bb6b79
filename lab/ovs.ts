import { type Command, until } from './process.ts';
import { ensureTools } from './setup/programs.ts';

export const ensureOpenVSwitch = () => ensureTools('ovs-vswitchd', 'ethtool');

/** Somewhere to run commands: a worker, or a network namespace. */
interface Runner {
  exec(command: Command): Promise<string>;
  /** Starts a daemon that ends with the lab. */
  spawn(command: Command): { stop(signal: NodeJS.Signals): Promise<unknown> };
}

type Program = 'ovsdb-server' | 'ovs-vswitchd';

/** A real ovsdb-server and ovs-vswitchd with all their files in one folder. */
export class OpenVSwitch implements AsyncDisposable {
  readonly socket: string;
  readonly #runner: Runner;
  readonly #folder: string;
  readonly #datapath: string;
  readonly #running = new Map<Program, ReturnType<Runner['spawn']>>();

  /** Only the guest has the kernel's datapath, `system`. */
  constructor(runner: Runner, { folder = '/run/openvswitch', datapath = 'netdev' } = {}) {
    this.#datapath = datapath;
    this.#runner = runner;
    this.#folder = folder;
    this.socket = `unix:${folder}/db.sock`;
  }

  /** Starts both with a new database, whose root row has these `column=value` settings. */
  async create(...settings: string[]): Promise<this> {
    await this.#runner.exec(['mkdir', '-p', this.#folder]);
    await this.#runner.exec(['ovsdb-tool', 'create', `${this.#folder}/conf.db`]);
    await this.start('ovsdb-server');
    await this.vsctl(
      '--no-wait',
      'init',
      ...settings.flatMap((one) => ['--', 'set', 'Open_vSwitch', '.', one]),
    );
    await this.start('ovs-vswitchd');
    return this;
  }

  async start(program: Program): Promise<void> {
    if (this.#running.has(program)) return;
    const own =
      program === 'ovsdb-server'
        ? [`${this.#folder}/conf.db`, `--remote=p${this.socket}`]
        : [this.socket, ...(this.#datapath === 'system' ? [] : ['--disable-system'])];
    const common = [
      '--pidfile',
      '-vconsole:off',
      '-vsyslog:off',
      `--log-file=${this.#folder}/${program}.log`,
    ];
    this.#running.set(program, this.#runner.spawn(this.#inFolder([program, ...own, ...common])));
    await until(`${program} to serve`, () => this.appctl(program, 'version'), { timeout: 30_000 });
  }

  async stop(program: Program): Promise<void> {
    await this.#running.get(program)?.stop('SIGKILL');
    this.#running.delete(program);
  }

  async vsctl(...args: string[]): Promise<string> {
    return (await this.#runner.exec(['ovs-vsctl', `--db=${this.socket}`, '--timeout=30', ...args])).trim();
  }

  appctl(program: Program, ...args: string[]): Promise<string> {
    return this.#runner.exec(this.#inFolder(['ovs-appctl', '--timeout=30', '-t', program, ...args]));
  }

  async addBridge(name: string, ...ports: string[]): Promise<void> {
    const members = ports.flatMap((port) => ['--', 'add-port', name, port]);
    await this.vsctl(
      'add-br',
      name,
      '--',
      'set',
      'Bridge',
      name,
      `datapath_type=${this.#datapath}`,
      ...members,
    );
  }

  async ports(bridge: string): Promise<string[]> {
    return (await this.vsctl('list-ports', bridge)).split('\n').filter(Boolean);
  }

  /** Columns of one row, as `ovs-vsctl get` prints them. */
  async get(table: string, name: string, ...columns: string[]): Promise<string[]> {
    return (await this.vsctl('get', table, name, ...columns)).split('\n');
  }

  /** The datapath's tap links outlive a killed ovs-vswitchd, so it is asked to remove them. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#running.has('ovs-vswitchd')) await this.appctl('ovs-vswitchd', 'exit', '--cleanup');
    await until('ovs-vswitchd to end', () => this.#hasEnded());
    await Promise.all([this.stop('ovs-vswitchd'), this.stop('ovsdb-server')]);
    await this.#runner.exec(['rm', '-rf', this.#folder]);
  }

  async #hasEnded(): Promise<boolean> {
    if (!this.#running.has('ovs-vswitchd')) return true;
    return !(await this.#runner.exec(['ls', this.#folder])).includes('ovs-vswitchd.pid');
  }

  #inFolder(command: Command): Command {
    return ['env', `OVS_RUNDIR=${this.#folder}`, ...command];
  }
}
