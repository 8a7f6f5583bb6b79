// The release's software bill of materials, in CycloneDX 1.6.
import { randomUUID } from 'node:crypto';
import manifest from '../../package.json' with { type: 'json' };

export interface Component {
  readonly type: 'application' | 'container' | 'library' | 'operating-system';
  readonly name: string;
  readonly version?: string;
  readonly description?: string;
  readonly purl?: string;
  readonly cpe?: string;
  readonly licenses?: readonly { readonly expression: string }[];
  readonly properties?: readonly { readonly name: string; readonly value: string }[];
}

export interface Contents {
  /** The image's name, with no tag. */
  readonly image: string;
  readonly created: string;
  /** What is compiled into the npm package, which each image has too. */
  readonly inPackage: readonly Component[];
  /** What else is in the image, by architecture. */
  readonly inImages: ReadonlyMap<string, readonly Component[]>;
}

/** A package URL. `qualifiers` must be in alphabetical order. */
export function purl(
  type: string,
  name: string,
  version: string,
  qualifiers: Record<string, string> = {},
): string {
  const path = name.split('/').map(encodeURIComponent).join('/');
  const query = Object.entries(qualifiers).map(([key, value]) => `${key}=${encodeURIComponent(value)}`);
  return `pkg:${type}/${path}@${encodeURIComponent(version)}${query.length > 0 ? `?${query.join('&')}` : ''}`;
}

export const licensed = (expression: string | undefined) => (expression ? [{ expression }] : undefined);

const referenceTo = (component: Component) =>
  component.purl ?? [component.name, component.version, component.description].filter(Boolean).join(' ');

const withReference = (component: Component) => ({ 'bom-ref': referenceTo(component), ...component });

/** The least that is a CycloneDX document. It has no time in it, so that a layer's digest stays the same. */
export const componentList = (components: readonly Component[]) => ({
  bomFormat: 'CycloneDX',
  specVersion: '1.6',
  version: 1,
  components: components.map(withReference),
});

export function cycloneDx({ image, created, inPackage, inImages }: Contents): object {
  const { name, version, description, license } = manifest;
  const release: Component = { type: 'application', name: 'patchbay', version, description };
  const npmPackage: Component = {
    type: 'library',
    name,
    version,
    purl: purl('npm', name, version),
    licenses: licensed(license),
  };
  const parts = new Map([[npmPackage, inPackage]]);
  for (const [architecture, components] of inImages) {
    const container: Component = {
      type: 'container',
      name: image,
      version,
      description: `linux/${architecture}`,
    };
    parts.set(container, [npmPackage, ...components]);
  }
  const artifacts = [...parts.keys()];
  const all = [...artifacts, ...[...parts.values()].flat()];
  const distinct = new Map(all.map((component) => [referenceTo(component), component]));
  parts.set(release, artifacts);
  return {
    ...componentList([...distinct.values()]),
    serialNumber: `urn:uuid:${randomUUID()}`,
    metadata: { timestamp: created, component: withReference(release) },
    dependencies: [...parts].map(([whole, components]) => ({
      ref: referenceTo(whole),
      dependsOn: [...new Set(components.map(referenceTo))],
    })),
  };
}
