// Images made without a container engine: a layer is a tar file, and an image a tar file of layers.
import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { run } from '../host/process.ts';

/** A folder with `layer.tar` and its `digest`. */
export type Layer = string;

export interface Image {
  /** As Go names it, such as `amd64`. */
  readonly architecture: string;
  readonly layers: readonly Layer[];
  readonly config?: object;
}

export const sha256 = (content: Buffer) => createHash('sha256').update(content).digest('hex');
export const digestOf = (layer: Layer) => readFileSync(join(layer, 'digest'), 'utf8');

export async function packLayer(layer: Layer, fill: (root: string) => Promise<unknown>): Promise<Layer> {
  const root = join(layer, 'root');
  mkdirSync(root, { recursive: true });
  await fill(root);
  const stable = ['--sort=name', '--mtime=@0', '--owner=0', '--group=0', '--numeric-owner'];
  await run(['tar', '-C', root, ...stable, '-cf', join(layer, 'layer.tar'), '.']);
  rmSync(root, { recursive: true });
  writeFileSync(join(layer, 'digest'), sha256(readFileSync(join(layer, 'layer.tar'))));
  return layer;
}

const descriptor = (type: string, digest: string, size: number) => ({
  mediaType: `application/vnd.oci.image.${type}`,
  digest: `sha256:${digest}`,
  size,
});

/** Writes an OCI archive, with an image for each architecture. A layer that is not `carried`, the importer must have. */
export async function packImage(
  archive: string,
  name: string,
  images: readonly Image[],
  carried = images.flatMap(({ layers }) => layers),
): Promise<void> {
  const layout = `${archive}.d`;
  const blobs = join(layout, 'blobs/sha256');
  mkdirSync(blobs, { recursive: true });
  const blob = (type: string, value: object) => {
    const content = Buffer.from(JSON.stringify(value));
    writeFileSync(join(blobs, sha256(content)), content);
    return descriptor(type, sha256(content), content.length);
  };
  const document = (type: string, fields: object) =>
    blob(type, { schemaVersion: 2, mediaType: `application/vnd.oci.image.${type}`, ...fields });
  const manifests = images.map(({ architecture, layers, config }) => {
    const platform = { architecture, os: 'linux' };
    const tars = layers.map((layer) =>
      descriptor('layer.v1.tar', digestOf(layer), statSync(join(layer, 'layer.tar')).size),
    );
    const settings = blob('config.v1+json', {
      ...platform,
      config: { Env: ['PATH=/usr/local/bin:/usr/bin:/bin'], ...config },
      rootfs: { type: 'layers', diff_ids: tars.map(({ digest }) => digest) },
    });
    return { ...document('manifest.v1+json', { config: settings, layers: tars }), platform };
  });
  const top = {
    // Syft and Grype cannot read an archive with a nested index, so there is one only for several architectures.
    ...(manifests.length === 1 ? manifests[0] : document('index.v1+json', { manifests })),
    annotations: { 'io.containerd.image.name': name },
  };
  writeFileSync(join(layout, 'index.json'), JSON.stringify({ schemaVersion: 2, manifests: [top] }));
  writeFileSync(join(layout, 'oci-layout'), JSON.stringify({ imageLayoutVersion: '1.0.0' }));
  for (const layer of carried) symlinkSync(join(layer, 'layer.tar'), join(blobs, digestOf(layer)));
  await run(['tar', '-C', layout, '--dereference', '-cf', archive, 'oci-layout', 'index.json', 'blobs']);
  rmSync(layout, { recursive: true });
}
