// Patchbay's image for one architecture, for a release and for the lab. Nothing of that architecture is run.
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import manifest from '../../package.json' with { type: 'json' };
import type { Architecture } from '../host/architecture.ts';
import { addDebianPackages } from './debian.ts';
import { addNode, ensureImageNode } from './node.ts';
import { type Image, type Layer, packLayer } from './oci.ts';
import type { Component } from './sbom.ts';

/** What the chart's scripts and a person with `kubectl exec` need. */
const APPLETS = 'cat env grep ip ls mkfifo ping ps sh sleep wget'.split(' ');

async function addSystem(root: string, architecture: Architecture): Promise<Component[]> {
  for (const folder of ['usr/bin', 'usr/lib', 'usr/lib64', 'usr/local/bin', 'var'])
    mkdirSync(join(root, folder), { recursive: true });
  for (const folder of ['bin', 'lib', 'lib64']) symlinkSync(`usr/${folder}`, join(root, folder));
  symlinkSync('../run', join(root, 'var/run'));
  const components = await addDebianPackages(root, architecture);
  for (const applet of APPLETS) symlinkSync('busybox', join(root, 'usr/bin', applet));
  symlinkSync('/opt/patchbay/dist/patchbay.js', join(root, 'usr/local/bin/patchbay'));
  writeFileSync(join(root, 'etc/passwd'), 'root:x:0:0::/:/bin/sh\nnonroot:x:65532:65532::/:/bin/sh\n');
  return components;
}

function pinnedNode(architecture: Architecture): Promise<string> {
  return ensureImageNode(architecture).catch((cause: unknown) => {
    const remedy = `name one with --node ${architecture}=PATH, or leave ${architecture} out of --arch`;
    throw new Error(`no Node.js for ${architecture} could be fetched; ${remedy}`, { cause });
  });
}

/** The layers that `buildBase` left in `folder`. */
export const baseLayersIn = (folder: string): [Layer, Layer] => [
  join(folder, 'system'),
  join(folder, 'node'),
];

/** Builds the layers below Patchbay's own in `folder`, and returns what is in them. */
export async function buildBase(
  folder: string,
  architecture: Architecture,
  node?: string,
): Promise<Component[]> {
  const program = node ?? (await pinnedNode(architecture));
  const [systemLayer, nodeLayer] = baseLayersIn(folder);
  const components: Component[] = [];
  await packLayer(systemLayer, async (root) => components.push(...(await addSystem(root, architecture))));
  await packLayer(nodeLayer, async (root) => components.push(...(await addNode(root, program))));
  return components;
}

/** Puts `app`, which is laid out as an installed package, on top of `base`. Its layer goes in `folder`. */
export async function buildImage(
  folder: string,
  architecture: Architecture,
  base: readonly Layer[],
  app: string,
  provenance: { readonly created?: string; readonly revision?: string } = {},
): Promise<Image> {
  const top = await packLayer(join(folder, 'app-layer'), async (root) =>
    cpSync(app, join(root, 'opt/patchbay'), { recursive: true }),
  );
  const { description, version, license } = manifest;
  const labels = Object.entries({
    title: 'Patchbay',
    description,
    version,
    licenses: license,
    ...provenance,
  });
  const config = {
    Entrypoint: ['patchbay'],
    Labels: Object.fromEntries(labels.map(([key, value]) => [`org.opencontainers.image.${key}`, value])),
  };
  return { architecture, layers: [...base, top], config };
}
