// Two segments, `lan` and `sec`: bridges in the switch's namespace. Nothing leads out of them.
import { existsSync } from 'node:fs';
import { type Command, run } from '../process.ts';
import { Daemon, childOf } from './daemon.ts';
import {
  addressOf,
  API_ADDRESS,
  CONTROL_PLANE,
  inNetnsOf,
  netnsOf,
  numberOf,
  podRangeOf,
  SERVICE_RANGE,
  SWITCH,
} from './layout.ts';
import { Shell } from './shell.ts';

const SEGMENTS = ['lan', 'sec'];

const ipBatch = (host: string, lines: string[]) =>
  run([...inNetnsOf(host), 'ip', '-batch', '-'], { stdin: `${lines.join('\n')}\n` });

const podRoutes = (workers: readonly string[]) =>
  workers.map((worker) => `route add ${podRangeOf(worker)} via ${addressOf(worker)}`);

const hex = (number: number) => number.toString(16).padStart(2, '0');

/** A host's MACs are the same after a power cut, as a real card's are. */
async function plugIn(host: string, number: number, segments: string[]): Promise<void> {
  await run(['ip', 'netns', 'add', netnsOf(host)]);
  const cables = segments.flatMap((segment, index) => {
    const mac = `02:77:00:00:0${index}:${hex(number)}`;
    return [
      `link add ${segment}-${host} type veth peer name ${segment}0 address ${mac} netns ${netnsOf(host)}`,
      `link set ${segment}-${host} master ${segment} up`,
    ];
  });
  await ipBatch(SWITCH, cables);
  await ipBatch(host, ['link set lo up', ...segments.map((segment) => `link set ${segment}0 up`)]);
}

export async function createNetwork(workers: readonly string[]): Promise<void> {
  await run(['ip', 'netns', 'add', netnsOf(SWITCH)]);
  await ipBatch(SWITCH, [
    'link set lo up',
    ...SEGMENTS.map((segment) => `link add ${segment} up type bridge`),
  ]);
  await plugIn(CONTROL_PLANE, 0, ['lan']);
  await ipBatch(CONTROL_PLANE, [`address add ${API_ADDRESS}/24 dev lan0`, ...podRoutes(workers)]);
}

export async function connectWorker(worker: string, workers: readonly string[]): Promise<void> {
  await plugIn(worker, numberOf(worker), SEGMENTS);
  await ipBatch(worker, [
    `address add ${addressOf(worker)}/24 dev lan0`,
    // The bridge plugin fixes its gateway's MAC only if its first run is not interrupted. Otherwise that MAC
    // follows the ports, and a Pod that starts cuts the others off until their ARP entries expire.
    `link add cni0 address 02:77:00:00:ff:${hex(numberOf(worker))} type bridge`,
    `route add ${SERVICE_RANGE} dev lan0`,
    ...podRoutes(workers.filter((other) => other !== worker)),
  ]);
}

/** The kernel frees a namespace's links in its own time, so the cables are pulled first. */
export async function disconnectWorker(worker: string): Promise<void> {
  if (!existsSync(`/run/netns/${netnsOf(worker)}`)) return;
  const ports = (await new Switch().linkNames()).filter((name) =>
    SEGMENTS.some((s) => name === `${s}-${worker}`),
  );
  await ipBatch(
    SWITCH,
    ports.map((port) => `link delete ${port}`),
  );
  await run(['ip', 'netns', 'delete', netnsOf(worker)]);
}

/** The bridges `lan` and `sec`, with a port such as `sec-w1` for each host. Commands see this machine's files. */
export class Switch extends Shell {
  readonly #daemon = new Daemon(SWITCH);

  /** Commands run in a PID namespace, so that none outlives the lab. */
  powerOn(log: string): void {
    this.#daemon.start(
      [...inNetnsOf(SWITCH), 'unshare', '--pid', '--fork', '--kill-child', 'sleep', 'infinity'],
      log,
    );
  }

  entrance(): Command {
    return ['nsenter', '--target', String(childOf(this.#daemon.pid)), '--net', '--pid'];
  }
}
