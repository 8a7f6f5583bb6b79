import type { Switchdev } from '../../linux/switchdev.ts';
import type { Driver } from '../../model/driver.ts';
import type { Cards } from '../sriov/cards.ts';
import { sriovDriver } from '../sriov/driver.ts';
import { antreaDriver } from './antrea/driver.ts';
import { vethBackend } from './backends/veth.ts';
import { vfBackend } from './backends/vf.ts';
import { ovsDriver } from './driver.ts';
import type { NodeConfig } from './node-config.ts';
import type { Supervisor } from './supervisor.ts';

export interface SwitchDeps {
  readonly cards: Cards;
  readonly switchdev: Switchdev;
  readonly nodeConfig: NodeConfig;
  readonly supervisor: Supervisor;
}

/** The `ovs` driver, and Antrea's networks on top of it. Making them and `validate` touch nothing on the node. */
export function switchDrivers({ cards, switchdev, nodeConfig, supervisor }: SwitchDeps): [Driver, Driver] {
  const deps = { supervisor, veth: vethBackend(cards.host), vf: vfBackend(cards, switchdev) };
  // The bridge and the trunks of ovs-cni's flat file would win over an Antrea network's own.
  const withoutFlatFile = ovsDriver({ ...deps, nodeConfig: { ...nodeConfig, folders: [] } });
  return [
    ovsDriver({ ...deps, nodeConfig }),
    antreaDriver({
      ovs: withoutFlatFile,
      sriov: sriovDriver(cards),
      bridge: () => nodeConfig.settings().antrea?.bridge,
    }),
  ];
}
