import { macFromBytes } from '../../../linux/codec.ts';
import { type Host, openSandbox } from '../../../linux/host.ts';
import { setLink } from '../../../linux/links.ts';
import { hostVethName } from '../../../linux/veth.ts';
import { ownerHash, qualifiedName } from '../../../model/attachment.ts';
import type { Driver, LinkJob, LinkRequest } from '../../../model/driver.ts';
import { messagesOf } from '../../../model/fault.ts';
import type { Link } from '../../../model/link.ts';
import { PLUGIN_TYPE } from '../../../model/names.ts';
import { requestedMtu, overlayLease, requireIpv6Mtu, validateOverlay } from '../network.ts';
import type { OverlayPorts, Port } from './ports.ts';

const overlayOf = ({ attachment }: LinkRequest): string => qualifiedName(attachment.network);

function portName(job: LinkJob, link?: Link): string {
  const recorded = link?.details?.['port'];
  return typeof recorded === 'string' ? recorded : hostVethName(job.attachment);
}

function portOf(job: LinkJob, link?: Link): Port {
  return {
    overlay: overlayOf(job),
    name: portName(job, link),
    mtu: job.lease.mtu ?? requestedMtu(job.plugin),
  };
}

/** Locally administered, and the same for as long as the attachment lasts. */
function macOf({ mac, attachment }: LinkJob): string {
  return mac ?? macFromBytes(Buffer.from(`02${ownerHash(attachment, 10)}`, 'hex'));
}

/** `ports` is called only when an attachment needs it. */
export function overlayDriver(host: Host, ports: () => Promise<OverlayPorts>): Driver {
  return {
    name: 'overlay',
    standalone: true,
    accepts: (plugin) => plugin.type === PLUGIN_TYPE && plugin['driver'] === 'overlay',
    validate: (request) => messagesOf(validateOverlay(request)),
    addressing: ({ lease }) => overlayLease(lease),

    async create(job) {
      const { attachment, lease } = job;
      const mesh = await ports();
      const port = portOf(job);
      using namespace = openSandbox(host, attachment.sandbox.netns);
      const peer = { namespace, name: attachment.interface, mac: macOf(job) };
      const { index, mac, mtu } = await mesh.plug(port, peer, job.beforeUp);
      requireIpv6Mtu(lease, mtu);
      return { index, mac, mtu, hostInterfaces: [], dependsOn: [], details: { port: port.name } };
    },

    canUpdate: (before, after) => overlayOf(before) === overlayOf(after),

    async update(before, after, link) {
      const mesh = await ports();
      const port = portOf(after, link);
      const mtu = port.mtu === portOf(before).mtu ? undefined : await mesh.mtuOf(port);
      const mac = before.mac === after.mac ? undefined : macOf(after);
      requireIpv6Mtu(after.lease, mtu ?? link.mtu ?? Infinity);
      await mesh.repair({ ...port, mtu });
      using sandbox = openSandbox(host, after.attachment.sandbox.netns);
      if (link.index !== undefined && (mac ?? mtu) !== undefined) setLink(sandbox, link.index, { mac, mtu });
      return { ...link, mac: mac ?? link.mac, mtu: mtu ?? link.mtu };
    },

    check: async (job, link) => (await ports()).check(portOf(job, link)),
    remove: async (job, link) => (await ports()).unplug(portName(job, link)),
  };
}
