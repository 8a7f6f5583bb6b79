import { listAddresses } from '../../../linux/addresses.ts';
import type { Host } from '../../../linux/host.ts';
import { getLink } from '../../../linux/links.ts';
import { Fault } from '../../../model/fault.ts';
import { parseIp, withoutPrefix } from '../../../model/ip.ts';
import { UNAVAILABLE } from '../readiness.ts';
import { ping } from './ping.ts';

const SMALL_BYTES = 84;

/**
 * The size of the full packets that went from one of the node's addresses to another node's and back.
 * On a `dedicated` network no other link may carry them. Throws a Fault where they did not.
 */
export async function probePath(
  host: Host,
  path: { from: string; to: string; dedicated: boolean },
): Promise<number> {
  const { from, to, dedicated } = path;
  const own = listAddresses(host).find(({ address }) => withoutPrefix(address) === from);
  const target = parseIp(to);
  if (!own || !target) throw new Fault(UNAVAILABLE, `no link of the node has the address ${from}`);
  const { name, index, mtu } = getLink(host, own.index);
  const bytes = Math.min(mtu, 65_535);
  const send = (size: number): Promise<boolean> => ping(host, target, size, dedicated ? index : undefined);
  const [small, full] = await Promise.all([send(SMALL_BYTES), send(bytes)]);
  if (full) return bytes;
  throw new Fault(
    UNAVAILABLE,
    small
      ? `${to} answers small packets on ${name} but none of ${bytes} bytes; raise the MTU along the path, or lower the network's`
      : `${to} does not answer on ${name}; check the switch between the nodes, and that no firewall drops ICMP echo`,
  );
}
