// How the API server finds the admission server: by the install's Service, or by a plain process's own address.
import * as z from 'zod';
import type { JsonObject } from '../model/schema.ts';
import type { Validator } from './review.ts';
import { Metadata, type Resource } from '../kube/resource.ts';

/** Of the Service, the Secret and the install's ValidatingWebhookConfiguration. */
export const ADMISSION_NAME = 'patchbay-admission';
export const ADMISSION_PORT = 9643;

const GROUP = 'admissionregistration.k8s.io';

const WebhookConfiguration = z.object({
  metadata: Metadata,
  webhooks: z.array(z.object({ name: z.string() })).default([]),
});

export const WEBHOOK_CONFIGURATIONS: Resource<z.infer<typeof WebhookConfiguration>> = {
  apiVersion: `${GROUP}/v1`,
  kind: 'ValidatingWebhookConfiguration',
  plural: 'validatingwebhookconfigurations',
  schema: WebhookConfiguration,
};

export const webhookNameOf = ({ name }: Pick<Validator, 'name'>): string => `${name}.patchbay.dev`;

/** Nothing depends on the controller being up: with no answer, the object is admitted. */
export function webhookOf(
  { name, resource, operations, webhook }: Validator,
  clientConfig: JsonObject,
): JsonObject {
  const [version, group = ''] = resource.apiVersion.split('/').toReversed();
  return {
    name: webhookNameOf({ name }),
    clientConfig,
    rules: [{ apiGroups: [group], apiVersions: [version], resources: [resource.plural], operations }],
    admissionReviewVersions: ['v1'],
    sideEffects: 'NoneOnDryRun',
    failurePolicy: 'Ignore',
    timeoutSeconds: 5,
    ...webhook,
  };
}
