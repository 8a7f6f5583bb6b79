// The devices of this node that the pools list, as the kernel shows them now.
import { hash } from 'node:crypto';
import { realpathSync } from 'node:fs';
import { basename, join } from 'node:path';
import * as z from 'zod';
import { SliceDevice } from '../../../kube/dra.ts';
import type { Host } from '../../../linux/host.ts';
import { linksInUse } from '../../../linux/link-use.ts';
import { findLink, type KernelLink } from '../../../linux/links.ts';
import { parsePciAddress, PciBus, type VirtualFunction } from '../../../linux/pci.ts';
import { entries, target, text } from '../../../linux/sysfs.ts';
import { exists } from '../../../runtime/files.ts';
import { inPool } from '../../sriov/pool.ts';
import type { Pool as VfPool } from '../../sriov/settings.ts';
import type { Pool } from '../settings.ts';

/** Stored with each prepared claim. */
export const Device = SliceDevice.extend({
  pool: z.string(),
  /** What a driver finds it by: its PCI address or, where that would not do, its link's name. */
  id: z.string(),
  rdma: z.string().optional(),
  /** True where that is made in software on the link, as by rdma_rxe. */
  isSoftRdma: z.boolean().optional(),
  /** The files in /dev that a container needs for it. */
  nodes: z.array(z.string()),
});
export type Device = Readonly<z.infer<typeof Device>>;

export interface Inventory {
  readonly devices: readonly Device[];
  /** By the name that it would have, why a device that a pool lists is not offered. Each completes "it ...". */
  readonly withheld: ReadonlyMap<string, string>;
}

interface ScanOptions {
  readonly host: Host;
  readonly sysfs?: string;
  readonly vfPools: readonly VfPool[];
  /** Why a link's name or a PCI address is taken, where the kernel does not show that. */
  readonly takenAs: (id: string) => string | undefined;
}

interface Candidate {
  readonly link?: KernelLink;
  readonly address?: string;
  readonly vf?: VirtualFunction;
}

/** A device's name must be a DNS label. */
function nameOf({ link, vf }: Candidate): string {
  if (vf) return `pci-${vf.address.replace(/[:.]/g, '-')}`;
  const name = link?.name ?? '';
  if (/^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/.test(name)) return name;
  const digest = hash('sha256', name).slice(0, 8);
  return `link-${name.toLowerCase().replace(/[^a-z0-9]/g, '-')}-${digest}`;
}

/** A card's own, or one in software that names the link as its parent. */
function rdmaOf(sysfs: string, { link, address }: Candidate): Pick<Device, 'rdma' | 'isSoftRdma'> {
  const [own] = address ? entries(join(sysfs, 'bus/pci/devices', address, 'infiniband')) : [];
  const all = join(sysfs, 'class/infiniband');
  if (own) return { rdma: own };
  const soft = link && entries(all).find((name) => text(join(all, name, 'parent')) === link.name);
  return soft ? { rdma: soft, isSoftRdma: true } : {};
}

export function rdmaNodes(sysfs: string, rdma: string): string[] {
  const own = ['infiniband_verbs', 'infiniband_mad'].flatMap((kind) => {
    const folder = join(sysfs, 'class', kind);
    // issm would let the Pod be the fabric's subnet manager.
    return entries(folder).filter(
      (name) => /^(uverbs|umad)\d+$/.test(name) && text(join(folder, name, 'ibdev')) === rdma,
    );
  });
  const common = exists(join(sysfs, 'class/misc/rdma_cm')) ? ['rdma_cm'] : [];
  return [...own, ...common].map((name) => `/dev/infiniband/${name}`);
}

function vfioNodes(folder: string): string[] {
  const group = target(join(folder, 'iommu_group'));
  const prefix = text(join(folder, 'iommu_group/name')) === 'vfio-noiommu' ? 'noiommu-' : '';
  return group === undefined ? [] : ['/dev/vfio/vfio', `/dev/vfio/${prefix}${group}`];
}

function typed(value: string | number | boolean): SliceDevice['attributes'][string] {
  if (typeof value === 'string') return { string: value };
  return typeof value === 'number' ? { int: value } : { bool: value };
}

/** The kernel writes -1, or refuses the read, for what it does not know. */
function amountIn(file: string): number | undefined {
  const amount = Number(text(file));
  return amount >= 0 ? amount : undefined;
}

function describe(sysfs: string, pool: string, candidate: Candidate): Device {
  const { link, address, vf } = candidate;
  const folder = address && join(sysfs, 'bus/pci/devices', address);
  const { rdma, isSoftRdma } = rdmaOf(sysfs, candidate);
  // A VF that is down has no speed of its own.
  const wire = vf?.pfName ?? link?.name;
  const facts = {
    pool,
    name: link?.name,
    mac: link?.mac,
    mtu: link?.mtu,
    speed: wire && amountIn(join(sysfs, 'class/net', wire, 'speed')),
    driver: folder ? target(join(folder, 'driver')) : link?.kind,
    pciAddress: address,
    pf: vf && (vf.pfName ?? vf.pfAddress),
    numaNode: folder && amountIn(join(folder, 'numa_node')),
    rdma: rdma !== undefined,
    'resource.kubernetes.io/pcieRoot':
      folder && /\/(pci[0-9a-f]+:[0-9a-f]{2})\//.exec(realpathSync(folder))?.[1],
  };
  const attributes = Object.entries(facts).flatMap(([key, value]) =>
    value === undefined ? [] : [[key, typed(value)] as const],
  );
  // Some cards have all their ports on one function.
  const isAlone = folder && entries(join(folder, 'net')).length <= 1;
  const nodes = [
    ...(rdma ? rdmaNodes(sysfs, rdma) : []),
    ...(folder && vf?.driver === 'vfio-pci' ? vfioNodes(folder) : []),
  ];
  const id = (isAlone ? address : link?.name) ?? '';
  return {
    name: nameOf(candidate),
    attributes: Object.fromEntries(attributes),
    pool,
    id,
    rdma,
    isSoftRdma,
    nodes,
  };
}

/** A virtio card has its link one level down. */
function pciAddressOf(sysfs: string, { name, kind }: KernelLink): string | undefined {
  const device = join(sysfs, 'class/net', name, 'device');
  if ((kind !== undefined && kind !== 'ipoib') || !exists(device)) return undefined;
  return parsePciAddress(basename(realpathSync(device).replace(/\/virtio\d+$/, '')));
}

export function scanDevices(pools: readonly Pool[], options: ScanOptions): Inventory {
  const { host, sysfs = '/sys', vfPools, takenAs } = options;
  const vfs = new PciBus(sysfs).physicalFunctions().flatMap((pf) => pf.vfs);
  let inUse: ReadonlyMap<number, string> | undefined;
  const candidatesOf = ({ links = [], pfs = [] }: Pool): Candidate[] => [
    ...links.flatMap((name) => {
      const link = findLink(host, name);
      const address = link && pciAddressOf(sysfs, link);
      return link ? { link, address, vf: vfs.find((vf) => vf.address === address) } : [];
    }),
    ...vfs
      .filter((vf) => inPool({ pfs }, vf))
      .map((vf) => ({ vf, address: vf.address, link: vf.netdev ? findLink(host, vf.netdev) : undefined })),
  ];
  const obstacleOf = ({ link, address, vf }: Candidate): string | undefined => {
    if (vf && vfPools.some((pool) => inPool(pool, vf))) return 'is in a pool of spec.sriov.pools';
    if (!link && vf?.driver !== 'vfio-pci') return 'has no link on the node, and is not bound to vfio-pci';
    // Whoever opens a group can drive all of its devices.
    const group =
      !link && address ? entries(join(sysfs, 'bus/pci/devices', address, 'iommu_group/devices')) : [];
    if (vfs.some((other) => other !== vf && group.includes(other.address)))
      return 'shares its IOMMU group with another VF';
    if (vfs.some(({ pfAddress }) => pfAddress === address)) return 'has VFs';
    inUse ??= linksInUse(host);
    return (link && (inUse.get(link.index) ?? takenAs(link.name))) ?? (address && takenAs(address));
  };
  const devices = new Map<string, Device>();
  const withheld = new Map<string, string>();
  for (const pool of pools) {
    for (const candidate of candidatesOf(pool)) {
      const name = nameOf(candidate);
      const obstacle = obstacleOf(candidate);
      if (obstacle) withheld.set(name, obstacle);
      else if (!devices.has(name)) devices.set(name, describe(sysfs, pool.name, candidate));
    }
  }
  return { devices: [...devices.values()], withheld };
}
