// What the cluster knows about a Pod's attachments. Unlike network-status, only the Pod's own node can write it.
import { hash } from 'node:crypto';
import * as z from 'zod';
import type { Pod } from '../kube/core.ts';
import { API_VERSION, Metadata, type Ref, type Resource } from '../kube/resource.ts';
import { NETWORKS_ANNOTATION } from '../model/names.ts';
import type { CustomResource } from './custom-resource.ts';

const AttachmentState = z.object({
  interface: z.string(),
  network: z.string().describe('The NAD, as `namespace/name`.'),
  addresses: z
    .array(z.string())
    .optional()
    .describe('With their prefix lengths. Present while the link is, also after a change that failed.'),
  mac: z.string().optional(),
  ready: z.boolean().describe('Whether the interface is as the Pod asks for it.'),
  reason: z.string(),
  message: z.string().optional(),
});
export type AttachmentState = Readonly<z.infer<typeof AttachmentState>>;

const Status = z.object({
  observedAnnotation: z
    .string()
    .optional()
    .describe(
      `The first 16 hex digits of the SHA-256 of the ${NETWORKS_ANNOTATION} that this answers. Absent while an edit is being applied.`,
    ),
  ready: z.enum(['True', 'False', 'Unknown']).describe("As in the Pod's NetworksReady condition."),
  reason: z.string(),
  message: z.string(),
  attachments: z.array(AttachmentState),
});
export type PodAttachmentStatus = Readonly<z.infer<typeof Status>>;

const Body = z.object({ spec: z.object({ podName: z.string(), nodeName: z.string() }), status: Status });
const PodAttachment = Body.extend({ metadata: Metadata });
export type PodAttachment = Readonly<z.infer<typeof PodAttachment>>;
export const POD_ATTACHMENTS: Resource<PodAttachment> = {
  apiVersion: API_VERSION,
  kind: 'PodAttachment',
  plural: 'podattachments',
  schema: PodAttachment,
};

export const POD_ATTACHMENT_CRD: CustomResource = {
  resource: POD_ATTACHMENTS,
  scope: 'Namespaced',
  description: "A Pod's additional interfaces, as its node's agent reports them.",
  body: Body,
  columns: [
    { name: 'Pod', type: 'string', jsonPath: '.spec.podName' },
    { name: 'Node', type: 'string', jsonPath: '.spec.nodeName' },
    { name: 'Ready', type: 'string', jsonPath: '.status.ready' },
    { name: 'Reason', type: 'string', jsonPath: '.status.reason' },
    { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
  ],
};

/**
 * The one record to believe about this Pod. Admission cannot look up where a Pod runs, but it can hold an agent to
 * names that end in its own node's. The UID keeps a Pod apart from an earlier one of its name.
 */
export function podAttachmentRef({ metadata, spec }: Pod): Ref {
  return { namespace: metadata.namespace, name: `${metadata.uid}.${spec.nodeName}` };
}

/** An annotation's edit does not change the Pod's generation, so its text stands for its version. */
export function annotationDigest({ metadata }: Pod): string {
  const text = metadata.annotations?.[NETWORKS_ANNOTATION] ?? '';
  return hash('sha256', text).slice(0, 16);
}
