import * as z from 'zod';
import type { Node } from '../../kube/core.ts';
import { type Endpoint, formatEndpoint, parseEndpoint } from '../../linux/wireguard/device.ts';
import { Fault } from '../../model/fault.ts';
import { formatIp, parseIp } from '../../model/ip.ts';
import { quote } from '../../model/text.ts';

export const KEY_SECRET = 'patchbay-overlay';
export const ENDPOINT_ANNOTATION = 'patchbay.dev/overlay-endpoint';
export const GENERATION_ANNOTATION = 'patchbay.dev/overlay-key-generation';
const DEFAULT_PORT = 51830;

export const OverlaySettings = z.object({
  overlay: z
    .object({
      port: z
        .int()
        .min(1)
        .max(65535)
        .optional()
        .describe(`WireGuard's UDP port on each node. The default is ${DEFAULT_PORT}.`),
      keyGeneration: z.int().optional().describe('Changing it makes every node replace its private key.'),
      requirePresharedKey: z
        .boolean()
        .optional()
        .describe(`Makes it an error when the Secret ${KEY_SECRET} is missing.`),
    })
    .optional()
    .describe('The encrypted overlay.'),
});
export type OverlaySettings = Readonly<z.infer<typeof OverlaySettings>>;

/** How this node takes part in the mesh. */
export interface NodeSettings {
  readonly port: number;
  /** Absent if peers cannot initiate a connection to the node, as behind NAT. */
  readonly endpoint?: string;
  /** Addresses that may be on the underlay's link, the likeliest first. */
  readonly addresses: readonly string[];
  /** The private key is replaced when this changes. */
  readonly keyGeneration: string;
}

function advertised(text: string, port: number): Endpoint | undefined {
  if (text === 'none') return undefined;
  const ip = parseIp(text);
  const endpoint = ip ? { ip, port } : parseEndpoint(text);
  if (endpoint && endpoint.ip.value !== 0n) return endpoint;
  throw new Fault(
    'InvalidConfig',
    `the Node's annotation ${ENDPOINT_ANNOTATION} is ${quote(text)}; write an IP address with or without ` +
      'a port, as in 192.0.2.7:51830 or [2001:db8::7]:51830, or "none"',
  );
}

export function nodeSettings({ overlay = {} }: OverlaySettings, node: Node): NodeSettings {
  const { port = DEFAULT_PORT, keyGeneration = 0 } = overlay;
  const annotations = node.metadata.annotations ?? {};
  const own = ['InternalIP', 'ExternalIP'].flatMap((wanted) =>
    (node.status?.addresses ?? []).flatMap(({ type, address }) =>
      type === wanted && parseIp(address) ? [address] : [],
    ),
  );
  const endpoint = advertised(annotations[ENDPOINT_ANNOTATION]?.trim() ?? own[0] ?? 'none', port);
  return {
    port,
    endpoint: endpoint && formatEndpoint(endpoint),
    addresses: [...(endpoint ? [formatIp(endpoint.ip)] : []), ...own],
    keyGeneration: `${keyGeneration}/${annotations[GENERATION_ANNOTATION] ?? ''}`,
  };
}
