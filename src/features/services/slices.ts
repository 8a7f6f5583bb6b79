// Which EndpointSlices a Service should have. Pure.
import { hash } from 'node:crypto';
import * as z from 'zod';
import type { AttachedPod } from '../../kinds/attached-pods.ts';
import { Metadata, type Resource } from '../../kube/resource.ts';
import { meets } from '../../kube/selectors.ts';
import { canonical } from '../../model/equality.ts';
import { familyOf, withoutPrefix } from '../../model/ip.ts';
import type { Service, ServiceRequest } from './service.ts';

const Port = z.object({
  name: z.string(),
  protocol: z.string(),
  appProtocol: z.string().optional(),
  port: z.int().optional(),
});
type Port = z.infer<typeof Port>;

const Endpoint = z.object({
  addresses: z.array(z.string()),
  conditions: z.record(z.string(), z.boolean()),
  hostname: z.string().optional(),
  nodeName: z.string().optional(),
  targetRef: z.record(z.string(), z.string()).optional(),
});
type Endpoint = z.infer<typeof Endpoint>;

const orEmpty = <T>(item: z.ZodType<T>) =>
  z
    .array(item)
    .nullish()
    .transform((items) => items ?? []);

const Content = z.object({ addressType: z.string(), ports: orEmpty(Port), endpoints: orEmpty(Endpoint) });
export type SliceContent = z.infer<typeof Content>;

const EndpointSlice = Content.extend({ metadata: Metadata });
export type EndpointSlice = Readonly<z.infer<typeof EndpointSlice>>;
export const ENDPOINT_SLICES: Resource<EndpointSlice> = {
  apiVersion: 'discovery.k8s.io/v1',
  kind: 'EndpointSlice',
  plural: 'endpointslices',
  schema: EndpointSlice,
};

/** As Kubernetes' own controller has it, so that one change rewrites no more than this many. */
export const SLICE_SIZE = 100;

/** An interface whose last edit failed is not ready either, but it goes on carrying traffic. */
const OUT_OF_SERVICE = new Set(['LinkDown', 'AddressConflict', 'Pending']);

/** A Pod that lacks a named port is listed without it. */
function portsOf({ spec }: Service, pod: AttachedPod): Port[] {
  return spec.ports.flatMap(({ port, targetPort = port, ...rest }) => {
    if (typeof targetPort === 'number') return { ...rest, port: targetPort };
    const named = pod.spec.ports.find(
      ({ name, protocol }) => name === targetPort && protocol === rest.protocol,
    );
    return named ? { ...rest, port: named.containerPort } : [];
  });
}

/** One for each address, since readers use only an endpoint's first. */
function endpointsOf(service: Service, network: string, pod: AttachedPod): Endpoint[] {
  const { name, namespace = '', uid, deletionTimestamp } = pod.metadata;
  const terminating = deletionTimestamp !== undefined;
  return pod.attachments
    .filter((attachment) => attachment.network === network)
    .flatMap(({ addresses = [], reason }) => {
      const serving = pod.status.ready && !OUT_OF_SERVICE.has(reason);
      const ready = service.spec.publishNotReadyAddresses === true || (serving && !terminating);
      return addresses.map((address) => ({
        addresses: [withoutPrefix(address)],
        conditions: { ready, serving, terminating },
        hostname: pod.spec.hostname,
        nodeName: pod.spec.nodeName,
        // external-dns passes over a reference that has an apiVersion.
        targetRef: { kind: 'Pod', namespace, name, uid },
      }));
    });
}

/** The endpoints, in one group of any size for each family and set of ports. */
export function endpointGroups(
  service: Service,
  { network, selector }: ServiceRequest,
  pods: readonly AttachedPod[],
  isListable: (address: string) => boolean,
): SliceContent[] {
  const groups = new Map<string, SliceContent>();
  for (const pod of pods.filter(({ metadata }) => meets(selector, metadata.labels))) {
    const ports = portsOf(service, pod);
    for (const endpoint of endpointsOf(service, network, pod)) {
      const [address = ''] = endpoint.addresses;
      const addressType = `IPv${familyOf(address)}`;
      if (!service.spec.ipFamilies.includes(addressType) || !isListable(address)) continue;
      const key = canonical([addressType, ports]);
      const group = groups.get(key) ?? { addressType, ports, endpoints: [] };
      group.endpoints.push(endpoint);
      groups.set(key, group);
    }
  }
  return [...groups.values()];
}

const identityOf = ({ addresses, targetRef }: Endpoint): string => `${addresses[0]} ${targetRef?.['uid']}`;

/**
 * The slices by name. An endpoint stays in the slice that has it, and new ones fill the gaps, so a change writes one slice.
 * The names are predictable: a plan from a stale copy then conflicts with the slice that it missed, and makes no twin.
 */
export function planSlices(
  { metadata }: Pick<Service, 'metadata'>,
  groups: readonly SliceContent[],
  existing: ReadonlyMap<string, SliceContent>,
): Map<string, SliceContent> {
  const plan = new Map<string, SliceContent>();
  for (const { endpoints, ...shape } of groups) {
    const digest = hash('sha256', canonical([metadata.uid, shape]));
    const prefix = `${metadata.name}-${digest.slice(0, 8)}-`;
    const unplaced = new Map(endpoints.map((endpoint) => [identityOf(endpoint), endpoint]));
    const members = new Map<string, Endpoint[]>();
    for (const [name, slice] of [...existing].filter(([one]) => one.startsWith(prefix))) {
      const kept = slice.endpoints.flatMap((endpoint) => {
        const wanted = unplaced.get(identityOf(endpoint));
        unplaced.delete(identityOf(endpoint));
        return wanted ?? [];
      });
      members.set(name, kept);
    }
    const rest = [...unplaced.values()];
    for (let number = 0; rest.length > 0; number++) {
      const kept = members.get(prefix + number) ?? [];
      members.set(prefix + number, [...kept, ...rest.splice(0, SLICE_SIZE - kept.length)]);
    }
    for (const [name, list] of members) if (list.length > 0) plan.set(name, { ...shape, endpoints: list });
  }
  return plan;
}
