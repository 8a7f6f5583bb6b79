import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import YAML from 'yaml';
import { VERSION } from '../model/version.ts';
import { renderChart } from './chart.ts';
import { generatedFiles } from './generated.ts';

const CHART = fileURLToPath(new URL('../../deploy/chart', import.meta.url));
const read = (path) => readFileSync(`${CHART}/${path}`, 'utf8');
const podOf = (name, values = {}) =>
  renderChart(CHART, 'net', [values]).find(({ metadata, spec }) => metadata.name === name && spec?.template)
    .spec.template.spec;

test.for(Object.entries(generatedFiles()))('%s is as `npm run generate` writes it', ([path, content]) => {
  expect(read(path)).toBe(content);
});

test("the chart has the package's version", () => {
  expect(YAML.parse(read('Chart.yaml'))).toMatchObject({ version: VERSION, appVersion: VERSION });
});

test('the agent runs on every node, first in line, and is never throttled', () => {
  const { tolerations, priorityClassName, containers } = podOf('patchbay-agent');
  expect(tolerations).toEqual([{ operator: 'Exists' }]);
  expect(priorityClassName).toBe('system-node-critical');
  expect(containers[0].resources.limits).toBeUndefined();
});

test("a preset's paths are passed and mounted, and each can be overridden", () => {
  const { containers, volumes } = podOf('patchbay-agent', {
    preset: 'k3s',
    paths: { kubeletDir: '/data/my kubelet' },
  });
  const folders = ['/var/lib/rancher/k3s/data/cni', '/var/lib/rancher/k3s/agent/etc/cni/net.d'];
  expect(containers[0].args).toEqual(
    expect.arrayContaining([
      `--cni-bin-dir=${folders[0]}`,
      `--cni-conf-dir=${folders[1]}`,
      '--kubelet-dir=/data/my kubelet',
      '--runtime-socket=/run/k3s/containerd/containerd.sock',
    ]),
  );
  const paths = volumes.map(({ hostPath }) => hostPath.path);
  expect(paths).toEqual(expect.arrayContaining([...folders, '/data/my kubelet/pod-resources']));
  expect(containers[0].volumeMounts.map(({ mountPath }) => mountPath)).toEqual(paths);
});

test.for([
  [{ mode: 'both' }, 'values.mode'],
  [{ agent: { nodeselector: {} } }, 'values.agent: Unrecognized key: "nodeselector"'],
  [{ paths: { cniBinDir: 'bin' } }, 'values.paths.cniBinDir: must be an absolute path'],
  [{ apiServer: { host: 'https://10.0.0.1' } }, 'with no scheme'],
])('%j is refused by its field', ([values, message]) => {
  expect(() => renderChart(CHART, 'net', [values])).toThrow(message);
});
