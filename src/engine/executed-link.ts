// A link that an executed plugin made, of which only the kernel's view is known.
import * as z from 'zod';
import type { Health, Link } from '../model/driver.ts';
import { Fault } from '../model/fault.ts';
import type { PodNetns, PodLink } from '../model/pod-netns.ts';
import type { Result } from '../model/result.ts';
import { quote } from '../model/text.ts';

/** Each host port of the link, with the bridge that it was put on. */
const Ports = z.object({ ports: z.record(z.string(), z.string()) });

export function observedLink(podNetns: PodNetns, seen: PodLink | undefined, result?: Result): Link {
  const onHost = (result?.interfaces ?? []).filter(({ name, sandbox }) => !sandbox && /^.{1,15}$/.test(name));
  const ports = onHost.flatMap(({ name }) => {
    const master = podNetns.hostMasterOf(name);
    return master ? [[name, master] as const] : [];
  });
  const details = { addresses: seen?.addresses ?? [], ports: Object.fromEntries(ports) };
  return {
    index: seen?.index,
    mac: seen?.mac,
    mtu: seen?.mtu,
    hostInterfaces: [],
    dependsOn: ports.flat(),
    details,
  };
}

/** Throws while the link's bridge is missing, since the plugin would make one in the way of the operator's. */
export async function checkExecutedLink(podNetns: PodNetns, netns: string, link: Link): Promise<Health> {
  if (link.index === undefined) return { kind: 'healthy' };
  const links = await podNetns.links(netns);
  if (!links.some(({ index }) => index === link.index)) return { kind: 'gone', why: 'its link is gone' };
  for (const [port, master] of Object.entries(Ports.safeParse(link.details).data?.ports ?? {})) {
    if (podNetns.hostMasterOf(port) !== null) continue;
    if (podNetns.hostMasterOf(master) !== undefined)
      return { kind: 'gone', why: `its port had left ${quote(master)}` };
    throw new Fault('LinkNotFound', `its bridge ${quote(master)} is not on this node; make it again`, {
      awaitsLink: master,
    });
  }
  return { kind: 'healthy' };
}
