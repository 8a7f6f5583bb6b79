import { expect, test } from 'vitest';
import { grantsLostTo, neededGrants } from './grants.ts';

const nad = (annotations, type = 'macvlan') => ({
  metadata: { namespace: 'infra', name: 'lan', annotations },
  spec: { config: JSON.stringify({ type }) },
});
const pod = (namespace, asked = [{}], has = ['infra/lan']) => ({
  metadata: {
    namespace,
    name: 'web',
    annotations: {
      'k8s.v1.cni.cncf.io/networks': JSON.stringify(
        asked.map((one) => ({ namespace: 'infra', name: 'lan', ...one })),
      ),
      'k8s.v1.cni.cncf.io/network-status': JSON.stringify(
        has.map((name, at) => ({ name, interface: `net${at + 1}` })),
      ),
    },
  },
  spec: {},
  status: { phase: 'Running', podIP: '10.0.0.2' },
});
const commands = (...args) => neededGrants(...args).map(({ command }) => command);
const ANNOTATE = 'kubectl annotate --overwrite -n infra net-attach-def lan';

test('the printed annotation adds the namespaces of running Pods to those that it has', () => {
  const pods = ['shop', 'bank', 'infra', 'old'].map((namespace) => pod(namespace));
  expect(commands(pods, [nad({ 'patchbay.dev/allowed-namespaces': 'old' })])).toEqual([
    `${ANNOTATE} patchbay.dev/allowed-namespaces=old,bank,shop`,
  ]);
  expect(commands(pods, [nad()], { globalNamespaces: ['infra'] })).toEqual([]);
});

test('a network that a Pod only asks for, or that only its status names, needs no grant', () => {
  expect(commands([pod('shop', [{}], []), pod('bank', [])], [nad()])).toEqual([]);
});

test("an OVN port is printed as it is named, and a tenant's pattern or command is not", () => {
  const pods = ['shop_a', '*', 'a,b', "'; reboot #"].map((ovnPort) =>
    pod('infra', [{ 'cni-args': { ovnPort } }]),
  );
  expect(commands(pods, [nad({ 'patchbay.dev/allowed-ovn-ports': "it's_*" }, 'ovs')])).toEqual([
    `${ANNOTATE} 'patchbay.dev/allowed-ovn-ports=it'\\''s_*,shop_a'`,
  ]);
});

test('a change of the settings needs the grants that it would take from Pods that Patchbay serves', () => {
  const served = pod('shop');
  served.status.conditions = [{ type: 'patchbay.dev/NetworksReady', status: 'True' }];
  const state = { pods: [served, pod('with-multus')], nads: [nad()] };
  const lost = (spec) => grantsLostTo({ globalNamespaces: ['lobby'] }, state, spec).map(({ value }) => value);
  expect(lost({ globalNamespaces: ['infra'] })).toEqual(['shop']);
  // An interface that was never allowed stays either way.
  expect(lost({})).toEqual([]);
});
