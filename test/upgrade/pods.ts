// The Pods that the release starts: one of each kind of attachment that its journal records differently.
import { overlay } from '../cluster/overlay-steps.ts';
import { macvlan, pool } from '../cluster/steps.ts';

const dualStack = (n) => ({
  type: 'whereabouts',
  ipRanges: [
    { range: `198.18.${n}.0/24`, range_start: `198.18.${n}.10` },
    { range: `2001:db8:${n}::/64`, range_start: `2001:db8:${n}::10` },
  ],
});

export const NETWORKS = {
  pooled: macvlan(dualStack(1)),
  local: { type: 'bridge', bridge: 'br-local', ipam: { type: 'host-local', subnet: '198.18.2.0/24' } },
  chained: {
    plugins: [
      macvlan(pool('198.18.3.0/24', { gateway: '198.18.3.1', routes: [{ dst: '203.0.113.0/24' }] })),
      { type: 'tuning', mtu: 1400 },
      { type: 'sbr' },
    ],
  },
  gateway: macvlan(dualStack(4)),
  // The native bridge driver lacks `enabledad`, so the plugin is executed.
  executed: { type: 'bridge', bridge: 'br-executed', enabledad: true, ipam: pool('198.18.5.0/24') },
  'executed-ipam': macvlan({ type: 'other-ipam', subnet: '198.18.6.0/24' }),
  private: overlay({ ipam: pool('10.200.0.0/24') }),
  extra: macvlan(pool('198.18.7.0/24')),
};

export const entry = (name, link, fields = {}) => ({ name, interface: link, ...fields });

/** The entries of each Pod. `peer` is on w2, and the others are on w1. */
export const ENTRIES = {
  pools: [entry('pooled', 'net1'), entry('local', 'net2')],
  chain: [entry('chained', 'net1')],
  routed: [entry('gateway', 'net1', { 'default-route': ['198.18.4.1', '2001:db8:4::1'] })],
  executed: [entry('executed', 'net1'), entry('executed-ipam', 'net2')],
  overlay: [entry('private', 'net1')],
  peer: ['pooled', 'chained', 'gateway', 'private'].map((name) => entry(name, name)),
};

/** Gives the running Pods by name. */
export async function startPods(cluster, ns) {
  // Under another name, host-local is a plugin that Patchbay can only execute.
  await cluster.worker('w1').sh('cp /opt/cni/bin/host-local /opt/cni/bin/other-ipam');
  await Promise.all(Object.entries(NETWORKS).map(([name, config]) => ns.nad(name, config)));
  const pods = await Promise.all(
    Object.entries(ENTRIES).map(([name, networks]) =>
      ns.startPod(name, { node: name === 'peer' ? 'w2' : 'w1', networks }),
    ),
  );
  return Object.fromEntries(pods.map((pod) => [pod.name, pod]));
}
