import YAML from 'yaml';

/** Kubernetes reads YAML 1.1, where a bare `on` or `no` is a boolean. */
export function stringify(documents: readonly object[]): string {
  const options = { version: '1.1', aliasDuplicateObjects: false, lineWidth: 0 } as const;
  return documents.map((document) => YAML.stringify(document, options)).join('---\n');
}
