import { join } from 'node:path';
import { Fault } from '../model/fault.ts';
import type { VirtualFunction } from './pci.ts';
import { entries, target, text } from './sysfs.ts';

/** A VF's side of its card's embedded switch. */
export interface SwitchPort {
  readonly representor: string;
  /** The links by which a bridge may hold the PF: its bond and each member, or the uplink alone. */
  readonly uplinks: readonly string[];
}

/** Reads the port names that drivers give their links in switchdev mode. */
export class Switchdev {
  readonly #sysfs: string;

  constructor(sysfs = '/sys') {
    this.#sysfs = sysfs;
  }

  /** Throws a Fault that names the remedy where the PF is in legacy mode or the representor is missing. */
  portOf(vf: Pick<VirtualFunction, 'address' | 'index' | 'pfAddress'>): SwitchPort {
    const siblings = entries(join(this.#sysfs, 'bus/pci/devices', vf.pfAddress, 'net'));
    // Older drivers give the uplink no port name.
    const uplink = siblings.find((name) => this.#switchOf(name) && /^(p\d+)?$/.test(this.#portName(name)));
    const switchId = uplink && this.#switchOf(uplink);
    const onSwitch = entries(join(this.#sysfs, 'class/net')).filter(
      (name) => switchId && name !== uplink && this.#switchOf(name) === switchId,
    );
    const modeRemedy = `devlink dev eswitch set pci/${vf.pfAddress} mode switchdev`;
    if (!uplink) {
      const problem = `PF ${siblings[0] ?? vf.pfAddress} of VF ${vf.address} is not in switchdev mode`;
      throw new Fault('DeviceUnavailable', `${problem}; run "${modeRemedy}", or use a network of type sriov`);
    }
    // Both PFs of a card can be on one switch. Controllers other than 0 are the hosts behind a SmartNIC.
    const portName = `pf${vf.pfAddress.slice(-1)}vf${vf.index}`;
    const representor =
      onSwitch.find((name) => [portName, `c0${portName}`].includes(this.#portName(name))) ??
      onSwitch.find((name) => this.#portName(name) === String(vf.index));
    if (!representor) {
      const problem = `VF ${vf.address} has no representor: no link on the switch of ${uplink} is port ${portName}`;
      const remedy = `see that the PF is in switchdev mode ("${modeRemedy}") and the representor on the host`;
      throw new Fault('DeviceUnavailable', `${problem}; ${remedy}`);
    }
    return { representor, uplinks: this.#withBond(uplink) };
  }

  #withBond(uplink: string): string[] {
    const master = target(join(this.#sysfs, 'class/net', uplink, 'master'));
    const members = master && text(join(this.#sysfs, 'class/net', master, 'bonding/slaves'));
    return master && members ? [...new Set([master, uplink, ...members.split(' ')])] : [uplink];
  }

  #switchOf(link: string): string | undefined {
    return text(join(this.#sysfs, 'class/net', link, 'phys_switch_id'));
  }

  #portName(link: string): string {
    return text(join(this.#sysfs, 'class/net', link, 'phys_port_name')) ?? '';
  }
}
