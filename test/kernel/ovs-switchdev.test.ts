// No emulated card joins a PCI VF to its representor, so these tests read a sysfs tree laid out as mlx5's is.
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { ensureOpenVSwitch } from '../../lab/ovs.ts';
import { Supervisor } from '../../src/features/ovs/supervisor.ts';
import { chooseBridge } from '../../src/features/ovs/request.ts';
import { PciBus } from '../../src/linux/pci.ts';
import { Switchdev } from '../../src/linux/switchdev.ts';
import { silentLog } from '../../src/runtime/log.ts';
import { ovsNode } from './ovs-node.ts';

beforeAll(ensureOpenVSwitch, 600_000);

const [PF0, PF1] = ['0000:03:00.0', '0000:03:00.1'];
const VFS = { [PF0]: ['0000:03:00.2', '0000:03:00.3'], [PF1]: ['0000:03:01.2', '0000:03:01.3'] };

/** Each link is `{pf, switchId, port, master, members}`, all optional. Gives the lookup from a VF's address. */
function sysfsWith(links) {
  const root = mkdtempSync(join(tmpdir(), 'pb-sysfs-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const folder = (...path) => (mkdirSync(join(root, ...path), { recursive: true }), join(root, ...path));
  for (const [pf, vfs] of Object.entries(VFS)) {
    for (const [index, vf] of vfs.entries()) {
      symlinkSync(`../${vf}`, join(folder('bus/pci/devices', pf), `virtfn${index}`));
      symlinkSync(`../${pf}`, join(folder('bus/pci/devices', vf), 'physfn'));
    }
  }
  for (const [name, { pf, switchId, port, master, members }] of Object.entries(links)) {
    const own = pf ? ['bus/pci/devices', pf, 'net', name] : ['devices/virtual/net', name];
    symlinkSync(folder(...own), join(folder('class/net'), name));
    if (switchId) writeFileSync(join(folder(...own), 'phys_switch_id'), `${switchId}\n`);
    if (port) writeFileSync(join(folder(...own), 'phys_port_name'), `${port}\n`);
    if (master) symlinkSync(`../${master}`, join(folder(...own), 'master'));
    if (members) writeFileSync(join(folder(...own, 'bonding'), 'slaves'), `${members.join(' ')}\n`);
  }
  return (address) => new Switchdev(root).portOf(new PciBus(root).virtualFunction(address));
}

const CARD = {
  a_host: { pf: PF0, switchId: 'aa', port: 'c1pf0vf1' },
  a_rep00: { pf: PF0, switchId: 'aa', port: 'pf0vf0' },
  a_rep01: { pf: PF0, switchId: 'aa', port: 'pf0vf1' },
  a_rep10: { switchId: 'aa', port: 'pf1vf0' },
  a_rep11: { switchId: 'aa', port: 'c0pf1vf1' },
  a_another: { switchId: 'bb', port: 'pf0vf1' },
  ens1f0: { pf: PF0, switchId: 'aa', port: 'p0' },
  ens1f1: { pf: PF1, switchId: 'aa', port: 'p1' },
};

test("a VF's representor is told from those of the other PF, another card and a SmartNIC's host", () => {
  const portOf = sysfsWith(CARD);
  expect(Object.values(VFS).flat().map(portOf)).toEqual([
    { representor: 'a_rep00', uplinks: ['ens1f0'] },
    { representor: 'a_rep01', uplinks: ['ens1f0'] },
    { representor: 'a_rep10', uplinks: ['ens1f1'] },
    { representor: 'a_rep11', uplinks: ['ens1f1'] },
  ]);
});

test('a driver that names ports by number alone is understood', () => {
  const portOf = sysfsWith({ ens1f0: { pf: PF0, switchId: 'aa' }, eth7: { switchId: 'aa', port: '1' } });
  expect(portOf(VFS[PF0][1])).toEqual({ representor: 'eth7', uplinks: ['ens1f0'] });
});

test('a PF in legacy mode, and a VF with no representor, are refused with the remedy', () => {
  const portOf = sysfsWith({ ens1f0: { pf: PF0, port: 'p0' }, ens1f1: CARD.ens1f1, a_rep01: CARD.a_rep01 });
  expect(() => portOf(VFS[PF0][0])).toThrow(`run "devlink dev eswitch set pci/${PF0} mode switchdev"`);
  expect(() => portOf(VFS[PF1][1])).toThrow(/0000:03:01.3 has no representor: .* ens1f1 is port pf1vf1/);
});

test("the bridge is found by the PF's bond, by another member of it, and in Open vSwitch's own bond", async () => {
  const portOf = sysfsWith({
    ...CARD,
    ens1f0: { ...CARD.ens1f0, master: 'bond0' },
    bond0: { members: ['ens1f0', 'ens1f1'] },
  });
  const { ovs } = await ovsNode();
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const database = new Supervisor({ log: silentLog, signal: stop.signal }).database(ovs.socket);
  const { uplinks } = portOf(VFS[PF0][0]);
  const bridge = async () => chooseBridge(await database.read(), { onOvn: false, uplinks });
  await expect(bridge()).rejects.toThrow("holds the VF's uplink (bond0, ens1f0, ens1f1)");

  await ovs.addBridge('br-b');
  await ovs.vsctl('add-bond', 'br-b', 'lacp', 'ens1f1', 'ens2f1');
  expect(await bridge()).toBe('br-b');
  await ovs.vsctl('add-port', 'br-a', 'bond0');
  expect(await bridge()).toBe('br-a');
});
