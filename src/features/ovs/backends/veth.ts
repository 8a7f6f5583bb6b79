import { hash } from 'node:crypto';
import { disableChecksumOffload } from '../../../linux/checksum.ts';
import { macFromBytes } from '../../../linux/codec.ts';
import { type Host, openSandbox } from '../../../linux/host.ts';
import { deleteLink, findLink, getLink, type KernelLink, setLink } from '../../../linux/links.ts';
import { setSysctl } from '../../../linux/sysctl.ts';
import { createVeth, hostVethName, whenRunning } from '../../../linux/veth.ts';
import { ipToBytes, parseCidr, withoutPrefix } from '../../../model/ip.ts';
import type { Link } from '../../../model/link.ts';
import { unrequestedMac } from '../../links/link-settings.ts';
import type { Backend, BackendJob } from './backend.ts';

const DEFAULT_MTU = 1500;

/** As in ovs-cni, the first address gives the MAC, so that neighbours' caches stay right when it is reused. */
function macOf({ mac, lease, attachment }: BackendJob): string {
  if (mac !== undefined) return mac;
  const address = lease.ips[0]?.address ?? '';
  const ip = parseCidr(address);
  if (!ip) return unrequestedMac(attachment, undefined);
  const tail = ip.family === 4 ? ipToBytes(ip) : hash('sha256', withoutPrefix(address), 'buffer');
  return macFromBytes(Buffer.of(0x0a, 0x58, ...tail.subarray(0, 4)));
}

function linkOf(outer: KernelLink, { index, mac, mtu }: KernelLink): Link {
  return { index, mac, mtu, hostInterfaces: [{ name: outer.name, mac: outer.mac }], dependsOn: [outer.name] };
}

export function vethBackend(host: Host): Backend {
  return {
    reused: false,
    prepare: async ({ attachment }) => ({ port: hostVethName(attachment), uplinks: [], state: {} }),

    // Open vSwitch lowers a bridge's own link to the least MTU of its ports.
    defaultMtu: (bridge) => findLink(host, bridge)?.mtu,

    async create(job) {
      using namespace = openSandbox(host, job.attachment.sandbox.netns);
      const inner = { namespace, name: job.attachment.interface, mac: macOf(job) };
      const { outer, peer } = createVeth(host, { name: job.port, mtu: job.mtu, peer: inner });
      // Without a port, and always on the userspace datapath, the node's own stack gets the Pod's frames too.
      // On a link with no address, reverse-path filtering drops all of IPv4 and ARP.
      setSysctl(host, `ipv6/conf/${outer.name}/disable_ipv6`, '1');
      setSysctl(host, `ipv4/conf/${outer.name}/rp_filter`, '1');
      await job.beforeUp?.(peer.index);
      setLink(namespace, peer.index, { up: true });
      await whenRunning(host, outer.index);
      return linkOf(outer, await whenRunning(namespace, peer.index));
    },

    async update(before, after, link) {
      const mac = macOf(after);
      const mtu = after.mtu ?? DEFAULT_MTU;
      setLink(host, getLink(host, after.port).index, { mtu, up: true });
      const changes = { ...(macOf(before) !== mac && { mac }), ...(before.mtu !== after.mtu && { mtu }) };
      if (link.index !== undefined && Object.keys(changes).length > 0) {
        using namespace = openSandbox(host, after.attachment.sandbox.netns);
        setLink(namespace, link.index, changes);
      }
      return { ...link, ...changes };
    },

    async check(job) {
      // Deleting either end of a veth pair deletes both, so the host's end is enough to check.
      const outer = findLink(host, job.port);
      if (!outer) return { kind: 'gone', why: `its veth pair ${job.port} is gone` };
      if (!outer.up) return { kind: 'broken', why: `${job.port} is down` };
      if (outer.mtu === (job.mtu ?? DEFAULT_MTU)) return { kind: 'healthy' };
      return { kind: 'broken', why: `${job.port} has MTU ${outer.mtu}` };
    },

    remove: (job) => deleteLink(host, job.port),

    // That datapath reads frames from a packet socket and forwards unfinished checksums as they are.
    prepareForUserspaceDatapath({ attachment }, link) {
      using namespace = openSandbox(host, attachment.sandbox.netns);
      const inner = link.index === undefined ? undefined : findLink(namespace, link.index);
      if (inner) disableChecksumOffload(namespace, inner.name);
    },
  };
}
