import { bridgeDriver } from '../drivers/bridge.ts';
import { hostDeviceDriver } from '../drivers/host-device.ts';
import { ipvlanDriver } from '../drivers/ipvlan.ts';
import { macvlanDriver } from '../drivers/macvlan.ts';
import { vlanDriver } from '../drivers/vlan.ts';
import type { AgentContext, Capability } from './capability.ts';

export function linksCapability({ host }: AgentContext): Capability {
  return {
    drivers: [bridgeDriver, macvlanDriver, hostDeviceDriver, vlanDriver, ipvlanDriver].map((driver) =>
      driver(host),
    ),
  };
}
