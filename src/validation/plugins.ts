// The drivers' and address sources' own checks, as far as they need no node.
import { antreaSource } from '../features/ovs/antrea/addresses.ts';
import { ANTREA_KEYS, parseAntreaConfig } from '../features/ovs/antrea/driver.ts';
import { bridgeConfig, validateBridge } from '../features/links/bridge/config.ts';
import { hostDeviceConfig, selectorOf } from '../features/links/host-device/lookup.ts';
import { ipvlanConfig } from '../features/links/ipvlan.ts';
import { macvlanConfig } from '../features/links/macvlan.ts';
import type { ConfigReader } from '../features/links/native-config.ts';
import { OVS_KEYS } from '../features/ovs/config.ts';
import { validateRequest } from '../features/ovs/request.ts';
import { configFolders } from '../features/ovs/site.ts';
import { originOf } from '../features/sriov/choose.ts';
import { parseConfig, SRIOV_KEYS } from '../features/sriov/config.ts';
import { vlanConfig } from '../features/links/vlan.ts';
import { validateClusterBlock } from '../ipam/cluster/source.ts';
import { HOST_LOCAL_KEYS, hasOddSpelling } from '../ipam/host-local/config.ts';
import { validateHostLocal } from '../ipam/host-local/source.ts';
import { staticSource } from '../ipam/static.ts';
import { CLUSTER_BLOCK_KEYS } from '../ipam/cluster/config.ts';
import type { AddressJob } from '../model/address-source.ts';
import type { LinkRequest } from '../model/driver.ts';
import { messageOf } from '../model/fault.ts';
import { requestOf } from '../features/neutron/node/request.ts';
import { validateOverlay } from '../features/overlay/network.ts';
import { validateSystemNetwork } from '../features/system-network/node/driver.ts';

export interface Rules<Subject> {
  readonly keys: readonly string[];
  readonly check: (subject: Subject) => readonly string[];
}

function referenceRules(
  reader: ConfigReader<unknown>,
  more?: (request: LinkRequest) => unknown,
): Rules<LinkRequest> {
  return {
    keys: reader.keys,
    check(request) {
      const { plugin } = request;
      if (!reader.accepts(plugin)) return [...reader.checkDeclined(plugin), ...reader.warnings(plugin)];
      reader.read(plugin);
      more?.(request);
      return reader.warnings(plugin);
    },
  };
}

function checkSriov(request: LinkRequest): string[] {
  const { pool = '' } = parseConfig(request.plugin);
  try {
    originOf(request, () => [{ name: pool, pfs: [], namespaces: ['*'] }]);
    return [];
  } catch (error) {
    // The annotation that says so may be about to be added.
    return [messageOf(error)];
  }
}

const ANY_NODE = { folders: configFolders('/etc/cni/net.d'), settings: () => ({}) };

export const DRIVER_RULES = new Map<unknown, Rules<LinkRequest>>([
  [
    'bridge',
    referenceRules(bridgeConfig, ({ plugin }) => plugin.type === 'bridge' || validateBridge(plugin)),
  ],
  ['macvlan', referenceRules(macvlanConfig)],
  ['ipvlan', referenceRules(ipvlanConfig)],
  ['vlan', referenceRules(vlanConfig)],
  ['host-device', referenceRules(hostDeviceConfig, selectorOf)],
  ['sriov', { keys: SRIOV_KEYS, check: checkSriov }],
  ['ovs', { keys: OVS_KEYS, check: (request) => validateRequest(ANY_NODE, request) }],
  [
    'antrea',
    {
      keys: ANTREA_KEYS,
      check: (request) => (request.plugin['networkType'] && parseAntreaConfig(request), []),
    },
  ],
  ['overlay', { keys: ['mtu'], check: validateOverlay }],
  ['system-network', { keys: ['systemNetwork'], check: validateSystemNetwork }],
]);

const FIXED_KEYS = ['addresses', 'routes', 'dns'];
const CLUSTER_RULES = { keys: CLUSTER_BLOCK_KEYS, check: validateClusterBlock };

export const SOURCE_RULES = new Map<unknown, Rules<AddressJob>>([
  ['whereabouts', CLUSTER_RULES],
  ['patchbay', CLUSTER_RULES],
  [
    'host-local',
    { keys: HOST_LOCAL_KEYS, check: (job) => (hasOddSpelling(job.ipam) ? [] : validateHostLocal(job)) },
  ],
  ['static', { keys: FIXED_KEYS, check: (job) => staticSource.validate(job) }],
  ['antrea', { keys: ['ippools', ...FIXED_KEYS], check: (job) => antreaSource(staticSource).validate(job) }],
  [
    'neutron',
    { keys: ['network', 'subnet', 'project', 'securityGroups'], check: (job) => (requestOf(job), []) },
  ],
]);
