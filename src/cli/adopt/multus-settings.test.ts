import { expect, test } from 'vitest';
import { settingsOfMultus } from '../../pods/adoption/carried-settings.ts';
import { readMultusConfig } from './multus-settings.ts';

const metadata = { name: 'kube-multus-ds-x', namespace: 'kube-system', uid: 'a', resourceVersion: '1' };

async function settingsOf(container, config, key = 'daemon-config.json') {
  const spec = {
    hostNetwork: true,
    containers: [{ securityContext: { privileged: true }, ...container }],
    volumes: [{ hostPath: {} }, { configMap: { name: 'multus' } }],
  };
  const objects = {
    pods: { metadata, spec },
    configmaps: { metadata, data: { [key]: JSON.stringify(config) } },
  };
  const kube = { get: async ({ plural, schema }) => schema.parse(objects[plural]) };
  return settingsOfMultus(await readMultusConfig(kube, [{ metadata, spec, status: { phase: 'Running' } }]));
}

const THICK = { command: ['/usr/src/multus-cni/bin/multus-daemon'] };

test("the daemon's config is carried over, and none of Multus's defaults", async () => {
  expect(await settingsOf(THICK, { multusConfigFile: 'auto' })).toEqual({ settings: {}, lost: [] });
  const config = {
    namespaceIsolation: false,
    multusMasterCNI: '20-b.conf',
    defaultNetworks: ['lan', '/etc/x.conf'],
  };
  expect(await settingsOf(THICK, config)).toEqual({
    settings: { namespaceIsolation: false, clusterNetwork: '20-b.conf', defaultNetworks: ['lan'] },
    lost: [expect.stringContaining('/etc/x.conf')],
  });
});

test("the thin plugin's flags count, and its sample ConfigMap only where a flag names it", async () => {
  const sample = { delegates: [{ name: 'sample' }] };
  const thin = async (...args) =>
    (await settingsOf({ command: ['/thin_entrypoint'], args }, sample, 'cni-conf.json')).settings;
  expect(
    await thin('--multus-conf-file=auto', '--namespace-isolation', '--global-namespaces', 'a,b'),
  ).toEqual({
    namespaceIsolation: true,
    globalNamespaces: ['a', 'b'],
  });
  expect(await thin('--multus-conf-file=/tmp/multus-conf/70-multus.conf')).toEqual({
    clusterNetwork: 'sample',
  });
});

test("a tenant's Pod that is named after Multus sets nothing", async () => {
  const { settings } = await settingsOf({ ...THICK, securityContext: {} }, { namespaceIsolation: false });
  expect(settings).toEqual({});
});
