// What a bridge config asks for. Pure.
import * as z from 'zod';
import { cidrOf } from '../../../linux/addresses.ts';
import type { Membership, PortVlans } from '../../../linux/bridge-ports.ts';
import { defaultDestination } from '../../../linux/routes.ts';
import type { Lease } from '../../../model/address-source.ts';
import type { PluginConfig } from '../../../model/attachment.ts';
import type { LinkJob } from '../../../model/driver.ts';
import { Fault } from '../../../model/fault.ts';
import { familyOf, formatIp, networkOf } from '../../../model/ip.ts';
import { COMMON_KEYS, configReader, LinkName, MacHolder, Mtu, VlanId } from '../native-config.ts';

const TrunkId = VlanId.min(1).optional();
const TrunkEntry = z
  .object({ id: TrunkId, minID: TrunkId, maxID: TrunkId })
  .refine(({ minID, maxID }) => (minID === undefined) === (maxID === undefined), 'give both minID and maxID')
  .refine(({ minID = 0, maxID = Infinity }) => minID <= maxID, 'minID is above maxID');
const Flag = z.boolean().default(false);
const PluginOnly = z.literal(false, 'only a network with "type": "bridge" can turn this on').optional();

const Config = z
  .object({
    ...COMMON_KEYS,
    bridge: LinkName.optional().transform((name) => name ?? 'cni0'),
    isGateway: Flag,
    isDefaultGateway: Flag,
    forceAddress: Flag,
    mtu: Mtu.optional(),
    hairpinMode: Flag,
    promiscMode: Flag,
    portIsolation: Flag,
    disableContainerInterface: Flag,
    vlan: VlanId.default(0),
    vlanTrunk: z.array(TrunkEntry).default([]),
    // On by default in the reference plugins before 1.8.
    preserveDefaultVlan: Flag,
    args: z.object({ cni: MacHolder.optional() }).optional(),
    runtimeConfig: MacHolder.optional(),
    ipMasq: PluginOnly,
    macspoofchk: PluginOnly,
    enabledad: PluginOnly,
  })
  .refine(({ bridge }) => Buffer.byteLength(bridge) <= 15, {
    path: ['bridge'],
    error: 'a link name has at most 15 bytes',
  })
  .refine((config) => !(config.hairpinMode && config.promiscMode), 'set hairpinMode or promiscMode, not both')
  .refine(
    (config) => !(config.disableContainerInterface && config.ipam?.type),
    'disableContainerInterface leaves the link down; remove it or "ipam"',
  );
export type BridgeConfig = z.output<typeof Config>;

export const bridgeConfig = configReader('bridge', Config, {
  vlanId: 'write "vlan"',
  master: 'add that link to the bridge on the node',
  mac: "request it in the Pod's annotation",
});

export function isGateway(config: BridgeConfig): boolean {
  return config.isGateway || config.isDefaultGateway;
}

/** The real plugin gives such a gateway a veth pair of its own. */
function hasVlanGateway(config: BridgeConfig): boolean {
  return isGateway(config) && config.vlan !== 0;
}

export function acceptsBridge(plugin: PluginConfig): boolean {
  if (!bridgeConfig.accepts(plugin)) return false;
  try {
    return plugin.type === 'patchbay' || !hasVlanGateway(bridgeConfig.read(plugin));
  } catch {
    // `validate` says what is wrong.
    return true;
  }
}

export function validateBridge(plugin: PluginConfig): string[] {
  if (hasVlanGateway(bridgeConfig.read(plugin))) {
    throw new Fault(
      'InvalidNetwork',
      'vlan: only a network with "type": "bridge" can have a gateway on a VLAN',
    );
  }
  return bridgeConfig.warnings(plugin);
}

/** The config, with what the lease and the selection dictate. */
export function bridgeSettings({ plugin, lease, mac }: LinkJob): BridgeConfig & { readonly mac?: string } {
  const config = bridgeConfig.read(plugin);
  const wanted = mac ?? config.runtimeConfig?.mac ?? config.args?.cni?.mac;
  return { ...config, mac: wanted, mtu: lease.mtu ?? config.mtu, vlan: lease.vlan ?? config.vlan };
}

export function usesVlans({ vlan, vlanTrunk }: BridgeConfig): boolean {
  return vlan !== 0 || vlanTrunk.length > 0;
}

/** `initial` is what the bridge gives a new port. */
export function wantedVlans(config: BridgeConfig, initial: PortVlans): PortVlans {
  if (!usesVlans(config)) return initial;
  const vlans = new Map<number, Membership>();
  if (config.preserveDefaultVlan) {
    for (const id of initial.keys()) vlans.set(id, 'untagged');
  }
  for (const { id, minID = 1, maxID = 0 } of config.vlanTrunk) {
    if (id !== undefined) vlans.set(id, 'tagged');
    for (let member = minID; member <= maxID; member++) vlans.set(member, 'tagged');
  }
  return vlans.set(config.vlan || 1, 'native');
}

/** A gateway bridge is each subnet's first address unless the lease names a gateway. */
export function bridgeLease(config: BridgeConfig, lease: Lease): Lease {
  const dns = config.dns && Object.keys(config.dns).length > 0 ? config.dns : lease.dns;
  if (!isGateway(config)) return { ...lease, dns };
  const ips = lease.ips.map((ip) => {
    const network = networkOf(cidrOf(ip.address));
    return { ...ip, gateway: ip.gateway ?? formatIp({ ...network, value: network.value + 1n }) };
  });
  const routes = [...lease.routes];
  for (const { address, gateway } of config.isDefaultGateway ? ips : []) {
    const dst = defaultDestination(familyOf(address));
    if (!routes.some((route) => route.dst === dst && route.gw)) routes.push({ dst, gw: gateway });
  }
  return { ...lease, ips, routes, dns };
}
