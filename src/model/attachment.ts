// What is wanted. These shapes are stored in the journal: a change to one is a change of its format.
import { hash } from 'node:crypto';
import * as z from 'zod';
import { Result } from './result.ts';
import { JsonObject } from './schema.ts';

/** A virtual machine that takes a Pod's link over, and that moves from Pod to Pod with its addresses. */
export const Guest = z.object({
  /** The object in the Pod's namespace that keeps the addresses. */
  kind: z.string(),
  name: z.string(),
  /** The machine's own name for the interface. */
  interface: z.string(),
  /** It ran in another Pod when the link was made, so nothing may be sent in its name. */
  elsewhere: z.boolean().optional(),
});
export type Guest = Readonly<z.infer<typeof Guest>>;

/** The device that a ResourceClaim brings to an interface. The selection's `deviceId` is its PCI address, or else its link. */
export const ClaimedDevice = z.object({
  /** The claim's. */
  uid: z.string(),
  /** The PatchbayConfig's pool. */
  pool: z.string(),
  /** Its name in the node's ResourceSlices. */
  device: z.string(),
  /** Set where no PCI address names it. */
  link: z.string().optional(),
  /** The name of its RDMA device. */
  rdma: z.string().optional(),
});

/** One entry of a Pod's annotation. Addresses and MACs are in their canonical spelling. */
export const Selection = z.object({
  namespace: z.string(),
  name: z.string(),
  interface: z.string().optional(),
  /** Each with or without a prefix length, as it was asked for. */
  ips: z.array(z.string()).optional(),
  mac: z.string().optional(),
  /** Gateways. An empty list asks for the network's own gateway. */
  defaultRoute: z.array(z.string()).optional(),
  cniArgs: JsonObject.optional(),
  portMappings: z.array(JsonObject).optional(),
  bandwidth: JsonObject.optional(),
  infinibandGuid: z.string().optional(),
  deviceId: z.string().optional(),
  /** The name of an IPAMClaim in the Pod's namespace. */
  ipamClaim: z.string().optional(),
  /** Set by a feature. No annotation has it. */
  guest: Guest.optional(),
  /** The same. */
  claim: ClaimedDevice.optional(),
});
export type Selection = Readonly<z.infer<typeof Selection>>;

export const PluginConfig = z.looseObject({ type: z.string() });
export type PluginConfig = Readonly<z.infer<typeof PluginConfig>>;

/** A CNI configuration, always as a list. */
export const NetworkConfig = z.object({
  cniVersion: z.string(),
  name: z.string(),
  plugins: z.array(PluginConfig),
  disableCheck: z.boolean().optional(),
  disableGC: z.boolean().optional(),
});
export type NetworkConfig = Readonly<z.infer<typeof NetworkConfig>>;

/** A NAD as it was when resolved, or a primary network's file, whose namespace is empty. */
export const Network = z.object({
  namespace: z.string(),
  name: z.string(),
  config: NetworkConfig,
  resourceName: z.string().optional(),
  /** The NAD's annotations that start with `patchbay.dev/`. */
  annotations: z.record(z.string(), z.string()),
});
export type Network = Readonly<z.infer<typeof Network>>;

export const PodRef = z.object({
  namespace: z.string(),
  name: z.string(),
  uid: z.string(),
  /** The workload that controls the Pod, such as its StatefulSet. */
  controller: z
    .object({ apiVersion: z.string(), kind: z.string(), name: z.string(), uid: z.string() })
    .optional(),
});
export type PodRef = Readonly<z.infer<typeof PodRef>>;

export const Sandbox = z.object({
  /** The runtime's container ID. */
  id: z.string(),
  /** The path of the network namespace. */
  netns: z.string(),
  pod: PodRef,
  /** The pairs in the runtime's `CNI_ARGS`. */
  args: z.array(z.tuple([z.string(), z.string()])),
  /** The runtime's `CNI_PATH`. */
  pluginFolders: z.array(z.string()).optional(),
  /** The name of the runtime's network whose ADD it came by. Only a GC of that network concerns it. */
  runtimeNetwork: z.string().optional(),
  /** The cluster's default networks when it started. An edit of that setting must not replug every Pod at once. */
  defaultNetworks: z.array(Selection).optional(),
});
export type Sandbox = Readonly<z.infer<typeof Sandbox>>;

/** One network on one interface, with all that is needed to make it and to take it down. */
export const AttachmentSpec = z.object({
  interface: z.string(),
  selection: Selection,
  network: Network,
  /** The device that the kubelet gave the Pod for `network.resourceName`, with its device plugin's description. */
  device: z.object({ id: z.string(), info: JsonObject.optional() }).optional(),
  /** The runtime's own capability arguments. Only the attachment that its CNI call names has them. */
  runtimeConfig: JsonObject.optional(),
  /** Set where the runtime has made this attachment, to its result. The runtime removes it too. */
  prevResult: Result.optional(),
  /** True for the Pod's primary network, which is never changed or repaired. */
  primary: z.boolean().optional(),
});
export type AttachmentSpec = Readonly<z.infer<typeof AttachmentSpec>>;

export interface Attachment extends AttachmentSpec {
  readonly sandbox: Sandbox;
}

/** `namespace/name`, or the name alone where there is no namespace. */
export function qualifiedName({ namespace, name }: { namespace: string; name: string }): string {
  return namespace ? `${namespace}/${name}` : name;
}

/**
 * Whether a message for the Pod `reader` may name `other`. Both are as `qualifiedName` gives them. Conditions and
 * Events are read by tenants, so they name nothing of another namespace.
 */
export function isVisibleTo(reader: string | undefined, other: string | undefined): boolean {
  const [namespace, name] = reader?.split('/') ?? [];
  return name !== undefined && other !== undefined && other.startsWith(`${namespace}/`);
}

/** How the journal names a device that the kubelet gave to a Pod. */
export function deviceKey({ resourceName }: Network, device: { readonly id: string } | undefined): string {
  return `${resourceName}/${device?.id}`;
}

/** Hex digits that stand for an attachment's owner, for names that must be found again with no record. */
export function ownerHash({ sandbox, interface: name }: Attachment, digits: number): string {
  return hash('sha256', `${sandbox.id}/${name}`).slice(0, digits);
}
