// What virt-handler does to a launcher Pod's link for the bridge binding, in its order.
// From KubeVirt 1.8's pkg/network/setup/netpod and pkg/network/driver/nmstate.
import { createHash } from 'node:crypto';
import { type Link, type Route, Shell } from '../cluster/shell.ts';
import type { Command } from '../process.ts';

/** A network namespace by its path on this machine, with this machine's programs. */
export class NetnsShell extends Shell {
  readonly #path: string;

  constructor(path: string) {
    super();
    this.#path = path;
  }

  entrance(): Command {
    return ['nsenter', `--net=${this.#path}`];
  }

  batch(...commands: string[]): Promise<string> {
    return this.exec(['ip', '-batch', '-'], { stdin: commands.join('\n') });
  }
}

export function namesOf(network: string) {
  const hash = createHash('sha256').update(network).digest('hex').slice(0, 11);
  return { pod: `pod${hash}`, port: `${hash}-nic`, bridge: `k6t-${hash}`, tap: `tap${hash}` };
}

/** What KubeVirt's DHCP server would offer the guest. It offers no IPv6 address. */
export interface Offer {
  readonly mac: string;
  readonly address: string | undefined;
}

const withPrefix = ({ local, prefixlen }: Link['addr_info'][number]) => `${local}/${prefixlen}`;

/**
 * `makeTap` creates a link of that name with no carrier. The placeholder is a bridge with no ports, since not every
 * kernel has `dummy`.
 */
export async function bindBridge(
  pod: NetnsShell,
  network: string,
  makeTap: (name: string) => Promise<unknown>,
): Promise<Offer> {
  const names = namesOf(network);
  const link = await pod.link(names.pod);
  if (!link?.address) throw new Error(`pod link (${names.pod}) is missing`);
  const addresses = link.addr_info.map(withPrefix);
  const address = link.addr_info.filter(({ family }) => family === 'inet').map(withPrefix)[0];
  if (address && !(await pod.routes()).some(({ dev }: Route) => dev === names.pod))
    throw new Error(`no gateway address found in routes for ${names.pod}`);

  await pod.batch(
    `link add ${names.bridge} type bridge`,
    ...(address ? [`address add 169.254.75.11/32 dev ${names.bridge}`] : []),
    `link set ${names.bridge} up`,
  );
  await pod.batch(
    `link set ${names.pod} down`,
    `link set ${names.pod} name ${names.port}`,
    `link set ${names.port} address ${(await pod.link(names.bridge))?.address}`,
    `link set ${names.port} master ${names.bridge}`,
    `address flush dev ${names.port}`,
    `link set ${names.port} up`,
    `link set ${names.port} type bridge_slave learning off`,
  );
  await makeTap(names.tap);
  await pod.batch(
    `link set ${names.tap} mtu ${link.mtu} master ${names.bridge} up`,
    `link add ${names.pod} address ${link.address} mtu ${link.mtu} type bridge`,
    ...addresses.map((one) => `address add ${one} dev ${names.pod}`),
  );
  if (address) await pod.sh('echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore');
  return { mac: link.address, address };
}
