// What a simulated node has in place of Pods' network namespaces: a list of links for each.
import type { Driver } from '../../src/model/driver.ts';
import type { PodLink, PodNetns } from '../../src/model/pod-netns.ts';

const linksIn = new Map<string, PodLink[]>();

/** No such path is a namespace, so the calls that are left real find nothing to do, and no rules are written. */
export function simulatedNetns(real: PodNetns): PodNetns {
  return {
    ...real,
    identify: () => ({ inode: 1 }),
    links: async (netns) => linksIn.get(netns) ?? [],
    indexOf: (netns, name) => linksIn.get(netns)?.find((link) => link.name === name)?.index,
    configure: async () => {},
    defaultRoutes: async () => [],
    probe: async () => [],
    carrier: () => ({ hostLinks: [] }),
  };
}

export function simulatedDriver(real: Driver): Driver {
  return {
    ...real,
    async create({ attachment: { sandbox, interface: name } }) {
      const others = linksIn.get(sandbox.netns) ?? [];
      const link = { index: others.length + 2, mac: '02:00:00:00:00:01', mtu: 1500 };
      linksIn.set(sandbox.netns, [...others, { ...link, name, addresses: [] }]);
      return { ...link, hostInterfaces: [], dependsOn: [] };
    },
    check: async () => ({ kind: 'healthy' }),
    remove: async () => {},
  };
}
