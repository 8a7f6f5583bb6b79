import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { FLAT_FILE, withWhereaboutsDefaults } from '../../model/whereabouts-defaults.ts';
import { uncarriedSettings } from './node-settings.ts';

const network = (name) => ({ cniVersion: '1.0.0', name, plugins: [{ type: name }] });

function uncarried(multus, { spec = {}, files = {} } = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'net.d-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const all = {
    '00-multus.conf': { name: 'multus-cni-network', type: 'multus-shim', ...multus },
    '10-calico.conflist': network('calico'),
    '20-flannel.conflist': network('flannel'),
    ...files,
  };
  for (const [name, content] of Object.entries(all)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), JSON.stringify(content));
  }
  return uncarriedSettings(folder, spec, []);
}

test.for([
  { clusterNetwork: '/host/etc/cni/net.d/10-calico.conflist' },
  { clusterNetwork: '/host/etc/cni/net.d/00-0-patchbay.conflist' },
  { clusterNetwork: '/etc/cni/net.d' },
  { delegates: [network('calico')], namespaceIsolation: true, globalNamespaces: 'default' },
])('a node whose Multus has %j is taken over at once', (multus) => {
  const files = { [FLAT_FILE]: { datastore: 'kubernetes', reconciler_cron_expression: '30 4 * * *' } };
  expect(uncarried(multus, { files })).toBeUndefined();
});

test.for([
  [{ clusterNetwork: '/host/etc/cni/net.d/20-flannel.conflist' }, { clusterNetwork: '20-flannel.conflist' }],
  [{ delegates: [network('flannel')] }, { clusterNetwork: 'flannel' }],
  [{ clusterNetwork: 'a-nad' }, { clusterNetwork: 'a-nad' }],
  [{ globalNamespaces: 'a, b' }, { globalNamespaces: ['a', 'b'] }],
  [
    { defaultNetworks: ['lan'], multusNamespace: 'net' },
    { defaultNetworks: ['lan'], networksNamespace: 'net' },
  ],
])('a node whose Multus has %j waits for %j', ([multus, spec]) => {
  expect(uncarried(multus)).toEqual(spec);
  expect(uncarried(multus, { spec })).toBeUndefined();
});

test('a node that Patchbay already serves, or whose setting an administrator has overruled, does not wait', () => {
  const multus = { globalNamespaces: 'a' };
  expect(uncarried(multus, { files: { '00-0-patchbay.conflist': network('calico') } })).toBeUndefined();
  expect(uncarried(multus, { spec: { globalNamespaces: [] } })).toBeUndefined();
});

test("whereabouts.conf fills what a block lacks, as Whereabouts' own merge does", () => {
  const flatFile = {
    log_level: 'debug',
    gateway: '192.0.2.1',
    exclude: ['192.0.2.0/28'],
    dns: { domain: 'a', search: ['b'] },
  };
  const { whereaboutsDefaults } = uncarried({}, { files: { [FLAT_FILE]: flatFile } });
  const blocks = [
    { type: 'whereabouts', gateway: '192.0.2.254', exclude: [], dns: { domain: 'own' } },
    { type: 'whereabouts', configuration_path: '/etc/other.conf' },
    { type: 'host-local' },
  ];
  const config = { plugins: blocks.map((ipam) => ({ type: 'macvlan', ipam })) };
  expect(withWhereaboutsDefaults(config, whereaboutsDefaults).plugins.map(({ ipam }) => ipam)).toEqual([
    { ...blocks[0], exclude: ['192.0.2.0/28'], dns: { domain: 'own', search: ['b'] } },
    ...blocks.slice(1),
  ]);
});
