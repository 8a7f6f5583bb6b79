// How the API server finds the admission server: by the install's Service, or by a plain process's own address.
import * as z from 'zod';
import type { JsonObject } from '../model/schema.ts';
import type { Validator } from './admission.ts';
import type { Feature } from './feature.ts';
import { type KubeObject, Metadata, type Resource } from './resource.ts';

/** Of the Service, the Secret and the install's ValidatingWebhookConfiguration. */
export const ADMISSION_NAME = 'patchbay-admission';
export const ADMISSION_PORT = 9643;

const GROUP = 'admissionregistration.k8s.io';

export const WEBHOOK_CONFIGURATIONS: Resource<KubeObject> = {
  apiVersion: `${GROUP}/v1`,
  kind: 'ValidatingWebhookConfiguration',
  plural: 'validatingwebhookconfigurations',
  schema: z.object({ metadata: Metadata }),
};

/** Nothing depends on the controller being up: with no answer, the object is admitted. */
export function webhookOf(
  { name, resource, operations, webhook }: Validator,
  clientConfig: JsonObject,
): JsonObject {
  const [version, group = ''] = resource.apiVersion.split('/').toReversed();
  return {
    name: `${name}.patchbay.dev`,
    clientConfig,
    rules: [{ apiGroups: [group], apiVersions: [version], resources: [resource.plural], operations }],
    admissionReviewVersions: ['v1'],
    sideEffects: 'NoneOnDryRun',
    failurePolicy: 'Ignore',
    timeoutSeconds: 5,
    ...webhook,
  };
}

/** The configuration is installed empty, so that the controller needs no right to make one and it goes with the rest. */
export const admissionFeature: Feature = {
  controller: {
    cluster: [
      {
        apiGroups: [GROUP],
        resources: [WEBHOOK_CONFIGURATIONS.plural],
        resourceNames: [ADMISSION_NAME],
        verbs: ['patch'],
      },
    ],
    namespace: [
      { apiGroups: [''], resources: ['secrets'], verbs: ['create'] },
      { apiGroups: [''], resources: ['secrets'], resourceNames: [ADMISSION_NAME], verbs: ['get', 'patch'] },
    ],
  },
  objects: ({ namespace }) => [
    {
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { name: ADMISSION_NAME, namespace },
      spec: {
        selector: { 'app.kubernetes.io/name': 'patchbay-controller' },
        ports: [{ name: 'https', port: 443, targetPort: ADMISSION_PORT }],
      },
    },
    {
      apiVersion: WEBHOOK_CONFIGURATIONS.apiVersion,
      kind: WEBHOOK_CONFIGURATIONS.kind,
      metadata: { name: ADMISSION_NAME },
    },
  ],
};
