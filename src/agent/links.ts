import { bridgeDriver } from '../features/links/bridge/driver.ts';
import { hostDeviceDriver } from '../features/links/host-device/driver.ts';
import { ipvlanDriver } from '../features/links/ipvlan.ts';
import { macvlanDriver } from '../features/links/macvlan.ts';
import { vlanDriver } from '../features/links/vlan.ts';
import type { AgentContext, Capability } from './capability.ts';

export function linksCapability({ host }: AgentContext): Capability {
  return {
    drivers: [bridgeDriver, macvlanDriver, hostDeviceDriver, vlanDriver, ipvlanDriver].map((driver) =>
      driver(host),
    ),
  };
}
