// Which of the node's devices a host-device config means.
import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { Host } from '../../../linux/host.ts';
import { findLink, type KernelLink, listLinks, missingLink } from '../../../linux/links.ts';
import { USERSPACE_DRIVERS } from '../../../linux/pci.ts';
import { Fault } from '../../../model/fault.ts';
import { quote } from '../../../model/text.ts';
import type { Selector } from './config.ts';

const HARDWARE_KINDS = new Set([undefined, 'ipoib', 'can', 'dsa']);

function entriesOf(folder: string): string[] {
  return existsSync(folder) ? readdirSync(folder) : [];
}

function folderOf(sysfs: string, { by, value }: Selector): string | undefined {
  if (by === 'path') return join(sysfs, join(value).slice('/sys'.length));
  if (by !== 'bus') return undefined;
  return ['pci', 'auxiliary']
    .map((bus) => join(sysfs, 'bus', bus, 'devices', basename(value)))
    .find(existsSync);
}

/** A virtio NIC has its link one level down. */
function linkNameIn(folder: string): string | undefined {
  const below = entriesOf(folder).filter((entry) => entry.startsWith('virtio'));
  return ['.', ...below].flatMap((entry) => entriesOf(join(folder, entry, 'net')))[0];
}

export function findDevice(host: Host, sysfs: string, selector: Selector): KernelLink | undefined {
  if (selector.by === 'address') return listLinks(host).find(({ mac }) => mac === selector.value);
  const folder = folderOf(sysfs, selector);
  const name = selector.by === 'name' ? selector.value : folder && linkNameIn(folder);
  return name ? findLink(host, name) : undefined;
}

/** Whether it is bound to a driver for DPDK, and so has no link. */
export function isUserspaceDevice(sysfs: string, selector: Selector): boolean {
  const folder = selector.by === 'bus' ? folderOf(sysfs, selector) : undefined;
  const driver = folder && join(folder, 'driver');
  return (
    driver !== undefined && existsSync(driver) && USERSPACE_DRIVERS.includes(basename(realpathSync(driver)))
  );
}

/** The sysfs folder of the hardware behind a host link. */
export function hardwareOf(sysfs: string, link: KernelLink): string | undefined {
  const device = join(sysfs, 'class/net', link.name, 'device');
  return HARDWARE_KINDS.has(link.kind) && existsSync(device) ? realpathSync(device) : undefined;
}

/** sysfs keeps a device's `net` folder while it has a link in any namespace. */
export function hasLinkSomewhere(hardware: string): boolean {
  return existsSync(join(hardware, 'net'));
}

export function missingDevice(host: Host, { by, value }: Selector): Fault {
  if (by === 'name') return missingLink(host, 'device', value);
  return new Fault(
    'LinkNotFound',
    `no link on this node has the ${by === 'path' ? 'path' : 'address'} ${quote(value)}; the device is absent, has no driver, or is in another Pod`,
  );
}
