import type { Switchdev } from '../../linux/switchdev.ts';
import type { Driver } from '../../model/driver.ts';
import { antreaDriver } from './antrea/driver.ts';
import type { Cards } from '../sriov/cards.ts';
import { sriovDriver } from '../sriov/driver.ts';
import { ovsDriver } from './driver.ts';
import type { Site } from './site.ts';
import type { Supervisor } from './supervisor.ts';
import { vethEnd } from './veth-end.ts';
import { vfEnd } from './vf-end.ts';

export interface Node {
  readonly cards: Cards;
  readonly switchdev: Switchdev;
  readonly site: Site;
  readonly supervisor: Supervisor;
}

/** The `ovs` driver, and Antrea's networks on top of it. Making them and `validate` touch nothing on the node. */
export function switchDrivers({ cards, switchdev, site, supervisor }: Node): Driver[] {
  const parts = { supervisor, veth: vethEnd(cards.host), vf: vfEnd(cards, switchdev) };
  // The bridge and the trunks of ovs-cni's flat file would win over an Antrea network's own.
  const withoutFlatFile = ovsDriver({ ...parts, site: { ...site, folders: [] } });
  return [
    ovsDriver({ ...parts, site }),
    antreaDriver({
      ovs: withoutFlatFile,
      sriov: sriovDriver(cards),
      bridge: () => site.settings().antrea?.bridge,
    }),
  ];
}
