// What must hold on a node in memory once it is at rest.
import { expect } from 'vitest';
import { TUNED_MAC } from './node.ts';

function expectedOf(node, id) {
  const selections = node.annotations.get(id);
  const links = selections.map(({ name, interface: link, ips, mac }) => {
    const [{ type, ipam, mtu = 1500 }, ...rest] = node.network(name).config.plugins;
    const addresses = ips ??
      ipam.subnets?.map((subnet) => expect.stringContaining(subnet)) ?? ['10.9.0.9/24'];
    return {
      name: link,
      kind: type,
      up: true,
      mtu,
      addresses,
      mac: mac ?? (rest.length > 0 ? TUNED_MAC : expect.any(String)),
    };
  });
  const pluginState = selections.flatMap(({ name, interface: link }) =>
    node
      .network(name)
      .config.plugins.flatMap(({ type, ipam }) => [type, ipam?.type])
      .filter((type) => ['veth', 'tuning', 'dhcp'].includes(type))
      .map((type) => `${type} ${id}/${link}`),
  );
  const routed = selections.find(({ defaultRoute }) => defaultRoute);
  const gateway =
    routed && (routed.defaultRoute[0] ?? `${node.network(routed.name).config.plugins[0].ipam.subnets[0]}1`);
  return {
    links: [{ name: 'eth0' }, ...links],
    pluginState: [`veth ${id}/eth0`, ...pluginState],
    route: routed ? `${routed.interface} ${gateway}` : 'eth0 10.244.0.1',
    devices: selections.filter(({ name }) => name === 'card').map((one) => ['vf0', `${id}/${one.interface}`]),
  };
}

const byName = (a, b) => a.name.localeCompare(b.name);

/** These Pods have what they ask for, the journal and the status say so, and nothing else is held. */
export function expectConsistent(node, ids, context = '') {
  const { world } = node;
  const records = world.records();
  const expected = ids.map((id) => expectedOf(node, id));
  expect(records.map(({ key }) => key).toSorted(), `records ${context}`).toEqual(ids.toSorted());
  for (const [at, id] of ids.entries()) {
    const links = node.links(id).toSorted(byName);
    const describe = ({ spec, phase, link }) => `${phase} ${spec.interface} ${link?.index} ${link?.mac}`;
    const inKernel = links.map(({ name, index, mac }) => `attached ${name} ${index} ${mac}`);
    const { problems, present } = node.outcomes.get(id);
    expect(
      {
        links,
        routes: node.defaultRoutes(id),
        journal: records
          .find(({ key }) => key === id)
          .attachments.map(describe)
          .toSorted(),
        status: present.map(describe).toSorted(),
        problems,
      },
      `${id} ${context}`,
    ).toMatchObject({
      links: expected[at].links.toSorted(byName),
      routes: [expected[at].route],
      journal: inKernel,
      status: inKernel,
      problems: [],
    });
  }
  const inUse = ids.flatMap((id) =>
    node
      .links(id)
      .flatMap(({ name, addresses }) =>
        addresses.filter((one) => /^10\.[1-8]\./.test(one)).map((one) => [one, `${id}/${name}`]),
      ),
  );
  expect(
    {
      claims: [...world.claims].toSorted(),
      plugins: [...world.pluginState].toSorted(),
      devices: [...world.devices],
      errors: node.errors,
    },
    `what is held ${context}`,
  ).toEqual({
    claims: inUse.toSorted(),
    plugins: expected.flatMap(({ pluginState }) => pluginState).toSorted(),
    devices: expected.flatMap(({ devices }) => devices),
    errors: [],
  });
}
