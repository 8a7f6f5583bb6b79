// Which of the node's devices a host-device config means.
import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { basename, join } from 'node:path';
import * as z from 'zod';
import type { Host } from '../../../linux/host.ts';
import { findLink, type KernelLink, listLinks, missingLink } from '../../../linux/links.ts';
import { USERSPACE_DRIVERS } from '../../../linux/pci.ts';
import type { LinkRequest } from '../../../model/driver.ts';
import { Fault } from '../../../model/fault.ts';
import { parseHardwareAddress } from '../../../model/mac.ts';
import { quote } from '../../../model/text.ts';
import { COMMON_KEYS, configReader, LinkName } from '../native-config.ts';

const HARDWARE_KINDS = new Set([undefined, 'ipoib', 'can', 'dsa']);

function hardwareAddress(text: string): string | undefined {
  return parseHardwareAddress(text, 6) ?? parseHardwareAddress(text, 20);
}

const BusId = z.string().regex(/^(\w[\w.:-]*)?$/, 'not a device address, such as 0000:3b:00.1');

const Config = z.object({
  ...COMMON_KEYS,
  device: LinkName.optional(),
  hwaddr: z
    .string()
    .refine((text) => text === '' || hardwareAddress(text) !== undefined, 'not a hardware address')
    .transform(hardwareAddress)
    .optional(),
  kernelpath: z
    .string()
    .refine((path) => path === '' || join(path).startsWith('/sys/devices/'), 'must be under /sys/devices/')
    .optional(),
  pciBusID: BusId.optional(),
  runtimeConfig: z.object({ deviceID: BusId.optional() }).optional(),
});

export const hostDeviceConfig = configReader('host-device', Config, { master: 'write "device"' });

export interface Selector {
  readonly by: 'name' | 'address' | 'path' | 'bus';
  readonly value: string;
}

/** The kubelet's grant comes first, then the config's keys in the real plugin's order. */
export function selectorOf({ plugin, attachment }: LinkRequest): Selector {
  const { device, hwaddr, kernelpath, pciBusID, runtimeConfig } = hostDeviceConfig.read(plugin);
  const granted = attachment.device?.id ?? runtimeConfig?.deviceID;
  if (granted) return { by: 'bus', value: granted };
  if (device) return { by: 'name', value: device };
  if (hwaddr) return { by: 'address', value: hwaddr };
  if (kernelpath) return { by: 'path', value: kernelpath };
  if (pciBusID) return { by: 'bus', value: pciBusID.toLowerCase() };
  throw new Fault(
    'InvalidNetwork',
    'set "device", "hwaddr", "kernelpath" or "pciBusID", or give the network a resourceName',
  );
}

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
