import { antreaSource, IP_POOLS } from '../features/ovs/antrea/addresses.ts';
import { switchDrivers } from '../features/ovs/assemble.ts';
import { OvsSettings } from '../features/ovs/feature.ts';
import { configFolders, knownSockets } from '../features/ovs/site.ts';
import { Supervisor } from '../features/ovs/supervisor.ts';
import { staticSource } from '../ipam/static.ts';
import { PciBus } from '../linux/pci.ts';
import { Switchdev } from '../linux/switchdev.ts';
import { messageOf } from '../model/fault.ts';
import type { AgentContext, Capability } from './capability.ts';

export function ovsCapability({ options, host, kube, settings, log, signal }: AgentContext): Capability {
  const site = { folders: configFolders(options.cniConfDir), settings: () => settings.read(OvsSettings) };
  const supervisor = new Supervisor({ host, log, signal });
  const cards = { host, pci: new PciBus(), pools: () => [], log };
  const sweep = (): void => {
    try {
      supervisor.visit(knownSockets(site));
    } catch (error) {
      log.warn({ cause: messageOf(error) }, "cannot tell OVSDB's socket");
    }
  };
  return {
    drivers: switchDrivers({ cards, switchdev: new Switchdev(), site, supervisor }),
    sources: [antreaSource(staticSource, (name) => kube.get(IP_POOLS, { name }))],
    start(sandboxes) {
      supervisor.start(sandboxes);
      sweep();
      settings.onChange(sweep);
    },
  };
}
