import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** A VF as its host sees it. */
export interface VfView {
  readonly address: string;
  /** The PF's record. */
  readonly mac: string;
  /** The entries of `virtfnN/net`: none while the link is in a Pod, and no such folder under vfio-pci. */
  readonly net: readonly string[] | undefined;
}

/** All that Neutron's SR-IOV agent sees of its PF: a sysfs tree, and the records that netlink would give. */
export class NicView {
  readonly #records: string;
  readonly #device: string;
  readonly #addresses: readonly string[];
  readonly #macs: string[] = [];

  constructor(folder: string, pf: string, addresses: readonly string[]) {
    this.#records = join(folder, `${pf}.json`);
    this.#device = join(folder, 'sys/class/net', pf, 'device');
    mkdirSync(this.#device, { recursive: true });
    writeFileSync(join(this.#device, 'sriov_numvfs'), String(addresses.length));
    this.#addresses = addresses;
    addresses.forEach((address, index) => {
      mkdirSync(join(this.#device, '..', address));
      symlinkSync(`../${address}`, join(this.#device, `virtfn${index}`));
    });
    this.reset();
  }

  /** Every VF is free, with its link on the host. */
  reset(): void {
    for (const address of this.#addresses) this.show({ address, mac: '00:00:00:00:00:00', net: ['free'] });
  }

  show({ address, mac, net }: VfView): void {
    const index = this.#addresses.indexOf(address);
    this.#macs[index] = mac;
    writeFileSync(`${this.#records}.new`, JSON.stringify(this.#macs));
    renameSync(`${this.#records}.new`, this.#records);

    // The agent may look at any moment, and a missing folder would tell it that the VF is in use.
    const link = join(this.#device, `virtfn${index}`, 'net');
    if (!net) return rmSync(link, { force: true });
    const folder = join(this.#device, `virtfn${index}`, `with-${net.join('-')}`);
    for (const entry of ['', ...net]) mkdirSync(join(folder, entry), { recursive: true });
    symlinkSync(folder, `${link}.new`);
    renameSync(`${link}.new`, link);
  }
}
