import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parsePciAddress, PciBus } from './pci.ts';

const [PF, VF, OTHER_VF] = ['0000:3b:00.0', '0000:3b:00.2', '0000:3b:01.4'];

/** Paths below the PCI devices. Content that starts with `..` is a symbolic link's target. */
function busWith(files) {
  const root = mkdtempSync(join(tmpdir(), 'patchbay-sysfs-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const card = {
    [`${PF}/class`]: '0x020000',
    [`${PF}/sriov_totalvfs`]: '16',
    [`${PF}/virtfn10`]: `../${OTHER_VF}`,
    [`${PF}/virtfn2`]: `../${VF}`,
    [`${VF}/physfn`]: `../${PF}`,
    [`${OTHER_VF}/physfn`]: `../${PF}`,
  };
  for (const [name, content] of Object.entries({ ...card, ...files })) {
    const path = join(root, 'bus/pci/devices', name);
    mkdirSync(dirname(path), { recursive: true });
    if (content.startsWith('..')) symlinkSync(content, path);
    else writeFileSync(path, `${content}\n`);
  }
  return new PciBus(root);
}

test("in switchdev mode a VF's PF is the uplink, never a representor", () => {
  const bus = busWith({
    [`${PF}/net/eth0/phys_port_name`]: 'pf0vf2',
    [`${PF}/net/eth1/phys_port_name`]: 'c1pf0',
    [`${PF}/net/uplink/phys_port_name`]: 'p0',
  });
  expect(bus.virtualFunction(VF)).toMatchObject({ index: 2, pfAddress: PF, pfName: 'uplink' });
});

test('VFs are listed by number, with the link of a virtio VF and with igb_uio as a userspace driver', () => {
  const bus = busWith({
    [`${VF}/driver`]: '../drivers/virtio-pci',
    [`${VF}/virtio3/net/eth7/mtu`]: '1500',
    [`${OTHER_VF}/driver`]: '../drivers/igb_uio',
  });
  expect(bus.physicalFunctions()[0].vfs).toMatchObject([
    { index: 2, netdev: 'eth7', userspace: false },
    { index: 10, netdev: undefined, userspace: true },
  ]);
});

test('a GPU with VFs is not listed', () => {
  expect(busWith({ [`${PF}/class`]: '0x030200' }).physicalFunctions()).toEqual([]);
});

test('only a PCI address names a device', () => {
  expect(parsePciAddress('3B:00.2')).toBe(VF);
  expect(parsePciAddress(`../devices/${VF}`)).toBeUndefined();
  expect(busWith({}).virtualFunction(`${PF}/virtfn2`)).toBeUndefined();
});
