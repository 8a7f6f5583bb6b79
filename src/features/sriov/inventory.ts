import { eswitchMode } from '../../linux/devlink.ts';
import { parsePciAddress } from '../../linux/pci.ts';
import { qualifiedName } from '../../model/attachment.ts';
import type { SandboxRecord } from '../../model/record.ts';
import type { Cards } from './cards.ts';
import type { PfStatus } from './feature.ts';
import { inPool } from './pool.ts';

/** Who has each PCI device, as `namespace/pod/interface`. An executed plugin's device counts too. */
export function ownersOf(records: Iterable<Readonly<SandboxRecord>>): Map<string, string> {
  const owners = new Map<string, string>();
  for (const { sandbox, attachments } of records) {
    for (const { devices = [], spec } of attachments) {
      const addresses = [...devices, spec.device?.id ?? ''].flatMap((id) => parsePciAddress(id) ?? []);
      for (const address of addresses) owners.set(address, `${qualifiedName(sandbox.pod)}/${spec.interface}`);
    }
  }
  return owners;
}

/** The node's cards as its PatchbayNode lists them. */
export function inventory(cards: Cards, owners: ReadonlyMap<string, string>): Promise<PfStatus[]> {
  const pools = cards.pools();
  return Promise.all(
    cards.pci.physicalFunctions().map(async ({ address, vfs, ...facts }) => ({
      ...facts,
      pciAddress: address,
      // A card refuses the question in the middle of a change of mode.
      eswitchMode: await eswitchMode(cards.host, 'pci', address).catch(() => 'unknown'),
      vfs: vfs.map((vf) => ({
        index: vf.index,
        pciAddress: vf.address,
        driver: vf.driver,
        name: vf.netdev,
        pool: pools.find((pool) => inPool(pool, vf))?.name,
        owner: owners.get(vf.address),
      })),
    })),
  );
}
