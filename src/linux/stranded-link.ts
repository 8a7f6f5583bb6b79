import { attribute } from './codec.ts';
import type { Host } from './host.ts';
import { decodeLink, linkHeader, RTM_DELLINK, RTM_GETLINK } from './links.ts';

const IFLA_TARGET_NETNSID = 46;

/**
 * Deletes a link in a namespace that has lost its path and that a process or descriptor may still hold. Namespace
 * IDs and indexes are reused, so the link must also have this alias. One that is gone already is no error.
 */
export function deleteStrandedLink(host: Host, link: { nsid: number; index: number; alias: string }): void {
  const payload = [linkHeader(link.index), attribute.i32(IFLA_TARGET_NETNSID, link.nsid)];
  const operation = `delete link #${link.index} in a namespace that has no path`;
  // EINVAL says that no namespace has this ID.
  const ignore = ['ENODEV', 'EINVAL'];
  const [reply] = host.request({ operation, type: RTM_GETLINK, payload, ignore });
  // On the event loop: while a call waited for a thread, the ID could pass to a new Pod.
  if (reply && decodeLink(reply).alias === link.alias)
    host.request({ operation, type: RTM_DELLINK, payload, ignore });
}
