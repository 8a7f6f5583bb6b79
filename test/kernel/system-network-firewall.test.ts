import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { describe, expect, onTestFinished, test } from 'vitest';
import { namespace } from './drivers-fixture.ts';
import { TestNode } from './system-network-node.ts';

const FAMILIES = [
  { ip: 'ip', range: '198.18.0.0/24', wire: '198.18.0.', pods: '10.9.0.', services: '10.96.0.', length: 24 },
  {
    ip: 'ip6',
    range: 'fd00:18::/64',
    wire: 'fd00:18::',
    pods: 'fd00:9::',
    services: 'fd00:96::',
    length: 64,
  },
];

const nft = (netns, script) => netns.exec(['nft', script]);
const rules = (node) => nft(node.netns, 'list table inet patchbay-sys-move');
const ready = (node) => expect.poll(node.report).toMatchObject({ up: {}, problem: undefined });

const pings = (netns, ...args) =>
  new Promise((resolve) =>
    execFile('ip', ['netns', 'exec', netns.name, 'ping', '-c1', '-W0.5', ...args], (error) =>
      resolve(!error),
    ),
  );

/** How many echo requests have arrived on the wire, answered or not. */
function countArrivals(far) {
  nft(
    far,
    `add table inet seen; add counter inet seen echo; add chain inet seen in { type filter hook prerouting priority 0; };
     add rule inet seen in icmp type echo-request counter name echo;
     add rule inet seen in icmpv6 type echo-request counter name echo`,
  );
  return () => Number(/packets (\d+)/.exec(nft(far, 'list counter inet seen echo'))[1]);
}

function plugPod(node, pod, link, { ip, pods, length }) {
  const nodad = ip === 'ip6' ? ' nodad' : '';
  pod.exec(['sysctl', '-q', 'net.ipv6.conf.default.accept_dad=0']);
  node.netns.ip(
    `link add ${link} up type veth peer name eth0 netns ${pod.name}`,
    `address add ${pods}1/${length} dev ${link}${nodad}`,
  );
  pod.ip(
    'link set eth0 up',
    `address add ${pods}2/${length} dev eth0${nodad}`,
    `route add default via ${pods}1`,
  );
}

/** A Pod behind a node that forwards and masquerades, with Services for the far host (.9) and the node (.1). */
async function nodeWithPod(family) {
  const { ip, range, wire, pods, services, length } = family;
  const node = new TestNode();
  const pod = namespace();
  const sysctls = ['ipv4.ip_forward=1', 'ipv6.conf.all.forwarding=1', 'ipv6.conf.default.accept_dad=0'];
  node.netns.exec(['sysctl', '-q', ...sysctls.map((key) => `net.${key}`)]);
  plugPod(node, pod, 'cni0', family);
  node.netns.ip(`route add ${services}0/${length} dev cni0`);
  const dnat = ['1', '9'].map((host) => `${ip} daddr ${services}${host} dnat to ${wire}${host}`).join(';');
  nft(
    node.netns,
    `table ${ip} primary {
      chain pre { type nat hook prerouting priority dstnat; ${dnat}; }
      chain out { type nat hook output priority -100; ${dnat}; }
      chain post { type nat hook postrouting priority srcnat; ${ip} saddr ${pods}0/${length} masquerade; }
    }`,
  );
  node.apply({ ipam: { range } });
  await ready(node);
  return { node, pod };
}

describe.for(FAMILIES)('on $range', (family) => {
  const { ip, wire, pods, services, length } = family;
  const targets = [`${wire}9`, `${wire}1`, `${services}9`, `${services}1`];
  const reached = async (netns, some = targets) => {
    const answers = await Promise.all(some.map((target) => pings(netns, target)));
    return some.filter((_, at) => answers[at]);
  };

  test("a Pod reaches neither the wire nor the node's address, directly or through a Service", async () => {
    const { node, pod } = await nodeWithPod(family);
    const arrivals = countArrivals(node.far);
    expect(pod.reaches(`${pods}1`)).toBe(true);
    expect(await reached(pod)).toEqual([]);
    expect(arrivals()).toBe(0);

    // Nothing but the rules was in the way.
    node.running.abort();
    nft(node.netns, 'delete table inet patchbay-sys-move');
    await expect.poll(() => reached(pod, [`${wire}1`, `${services}1`])).toHaveLength(2);
    await reached(pod, [`${wire}9`, `${services}9`]);
    expect(arrivals()).toBe(2);
  });

  test("the node's own traffic and a Pod with a link of its own still work", async () => {
    const { node } = await nodeWithPod(family);
    const granted = namespace();
    node.netns.ip(`link add link eth1 name net1 netns ${granted.name} type macvlan mode bridge`);
    granted.ip('link set net1 up', `address add ${wire}7/${length} dev net1${ip === 'ip6' ? ' nodad' : ''}`);
    await expect.poll(() => reached(node.netns)).toEqual(targets);
    await expect.poll(() => reached(granted, [`${wire}9`, `${wire}1`])).toHaveLength(2);
    expect(node.far.reaches(`${wire}1`)).toBe(true);
    await expect.poll(() => pings(node.netns, '-I', `${wire}1`, `${pods}2`)).toBe(true);
  });

  test("a Pod cannot use a port that is published on the node's address", async () => {
    const { node, pod } = await nodeWithPod(family);
    const server = namespace();
    const other = pods.replace('9', '8');
    plugPod(node, server, 'cni1', { ...family, pods: other });
    const publish = (backend) =>
      nft(
        node.netns,
        `flush chain ${ip} primary pre; add rule ${ip} primary pre ${ip} daddr { ${wire}1, ${services}1 } dnat to ${backend}`,
      );
    for (const backend of [`${other}2`, `${pods}1`]) {
      publish(backend);
      await expect.poll(() => pings(pod, `${services}1`), { timeout: 5000 }).toBe(true);
      expect(await pings(pod, `${wire}1`)).toBe(false);
    }
  });

  test('the wire does not reach a Pod through the node', async () => {
    const { node, pod } = await nodeWithPod(family);
    const arrivals = countArrivals(pod);
    node.far.ip(`route add ${pods}2 via ${wire}1`);
    expect(node.far.reaches(`${wire}1`)).toBe(true);
    await pings(node.far, `${pods}2`);
    expect(arrivals()).toBe(0);
  });

  test("a packet that the node sends on in a Pod's name, as IPVS does, stays off the wire", async () => {
    const { node } = await nodeWithPod(family);
    const arrivals = countArrivals(node.far);
    nft(
      node.netns,
      `add chain ${ip} primary ipvs { type filter hook output priority raw; };
       add rule ${ip} primary ipvs ${ip} daddr ${wire}9 meta mark 7 ${ip} saddr set ${pods}2`,
    );
    expect(node.netns.reaches(`${wire}9`)).toBe(true);
    await pings(node.netns, '-m', '7', `${wire}9`);
    expect(arrivals()).toBe(1);
  });
});

test("the node's link-local address, which neighbour discovery uses, reaches the wire", async () => {
  const { node } = await nodeWithPod(FAMILIES[1]);
  const linkLocal = () => node.netns.link('sys-move').addr_info.find(({ scope }) => scope === 'link')?.local;
  await expect.poll(() => pings(node.netns, '-I', `${linkLocal()}%sys-move`, 'fd00:18::9')).toBe(true);
});

test('a parent that is a bridge carries the node, and its own ports, as before', async () => {
  const node = new TestNode();
  const guest = namespace();
  node.netns.ip(
    'link add br0 up type bridge nf_call_iptables 1',
    'link set eth1 master br0 up',
    `link add tap0 up master br0 type veth peer name eth0 netns ${guest.name}`,
  );
  guest.ip('link set eth0 up', 'address add 198.18.0.7/24 dev eth0');
  node.apply({ parent: { name: 'br0' } });
  await ready(node);
  expect([node.far.reaches('198.18.0.1'), guest.reaches('198.18.0.1'), guest.reaches('198.18.0.9')]).toEqual([
    true,
    true,
    true,
  ]);
});

test("no other card of the node answers ARP for the network's address", async () => {
  const node = new TestNode();
  node.apply();
  await ready(node);
  node.far.ip('address add 192.0.2.9/24 dev lan', 'route add 198.18.0.1/32 dev lan');
  expect(node.far.reaches('192.0.2.1')).toBe(true);
  await pings(node.far, '198.18.0.1');
  expect(node.far.ip('neighbour show 198.18.0.1 dev lan')).toMatch(/INCOMPLETE|FAILED/);
});

test('the rules return after any damage, also while repair is paused and the API server is unreachable', async () => {
  const node = new TestNode();
  node.setMetadata({ annotations: { 'patchbay.dev/pause-repair': 'true' } });
  node.apply();
  await ready(node);
  const ruleset = () =>
    nft(node.netns, 'list ruleset')
      .split(/^(?=table)/m)
      .toSorted();
  const whole = ruleset();
  node.running.abort();
  expect(ruleset()).toEqual(whole);
  nft(node.netns, 'flush ruleset');
  node.start({ apiServer: false });
  await expect.poll(ruleset).toEqual(whole);
  for (const damage of [
    'flush ruleset',
    'delete table arp patchbay-sys-move',
    'flush chain inet patchbay-sys-move forward',
    'insert rule inet patchbay-sys-move input accept',
    'add table inet patchbay-sys-move { flags dormant; }',
  ]) {
    nft(node.netns, damage);
    await expect.poll(ruleset).toEqual(whole);
  }
});

test("the rules are left alone while others' tables change, follow the address, and go with the network", async () => {
  const node = new TestNode();
  node.apply();
  await ready(node);
  const handles = () => node.netns.exec(['nft', '-a', 'list table inet patchbay-sys-move']);
  const before = handles();
  nft(node.netns, 'add table inet other');
  node.apply({ mtu: 1400 });
  await ready(node);
  expect(handles()).toBe(before);

  node.apply({ ipam: { range: 'fd00:18::/64' } });
  await expect.poll(() => rules(node)).not.toContain('198.18.0.');
  expect(rules(node)).toContain('ip6 daddr fd00:18::1 drop');
  node.networks.set('move', undefined);
  await expect.poll(() => nft(node.netns, 'list tables')).toBe('table inet other\n');
});

describe('where the kernel refuses the rules', () => {
  /** No other process may change a table that has an owner. Returns what ends the owner, and its table. */
  async function occupyTable(node) {
    const owner = spawn('ip', ['netns', 'exec', node.netns.name, 'nft', '-i']);
    onTestFinished(() => owner.kill());
    owner.stdin.write('flush ruleset; add table inet patchbay-sys-move { flags owner; }\n');
    await expect.poll(() => nft(node.netns, 'list ruleset')).toContain('flags owner');
    return () => (owner.stdin.end(), once(owner, 'close'));
  }
  const REFUSED = {
    problem: { reason: 'IsolationFailed', message: expect.stringMatching(/patchbay-sys-move.*EPERM/) },
  };

  test('a new network gets no link, and says why', async () => {
    const node = new TestNode();
    await occupyTable(node);
    node.apply();
    await expect.poll(node.report).toMatchObject(REFUSED);
    expect(node.netns.link('sys-move')).toBeUndefined();
  });

  test('a working one loses its address and its route until the rules are back', async () => {
    const node = new TestNode();
    node.apply();
    await ready(node);
    const release = await occupyTable(node);
    await expect.poll(node.report).toMatchObject(REFUSED);
    expect(node.netns.addresses('sys-move')).toEqual([]);
    expect(node.netns.routes(4).join()).not.toContain('198.18.0.');
    await release();
    await expect.poll(() => node.netns.addresses('sys-move')).toEqual(['198.18.0.1/24']);
    expect(rules(node)).toContain('oifname "sys-move" drop');
  });
});
