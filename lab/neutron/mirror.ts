import { setTimeout as sleep } from 'node:timers/promises';
import { trustJson } from '../cluster/shell.ts';
import type { Guest, VfRecord } from '../guest/guest.ts';
import type { NicView } from './nic.ts';

/** The PF's records, then a line for each VF: its address, and its `net` folder and what is in that, if there. */
const SURVEY = `
  ip -j link show pf0
  for vf in /sys/class/net/pf0/device/virtfn*; do
    cd -P "$vf" && printf %s "\${PWD##*/}"
    for entry in net net/*; do [ ! -e "$entry" ] || printf ' %s' "\${entry##*/}"; done
    echo
  done`;

async function copy(guest: Guest, nic: NicView): Promise<void> {
  const [links = '', ...vfs] = (await guest.sh(SURVEY)).trim().split('\n');
  const [pf] = trustJson<{ vfinfo_list: VfRecord[] }[]>(links);
  for (const [index, line] of vfs.entries()) {
    const [address = '', folder, ...net] = line.split(' ');
    nic.show({ address, mac: pf?.vfinfo_list[index]?.address ?? '', net: folder ? net : undefined });
  }
}

/** Keeps what Neutron's agent sees equal to the guest's real sysfs and PF records. */
export function mirrorGuest(guest: Guest, nic: NicView): AsyncDisposable {
  let stopped = false;
  const loop = (async () => {
    while (!stopped) await Promise.all([copy(guest, nic), sleep(1000)]);
  })();
  return {
    async [Symbol.asyncDispose]() {
      stopped = true;
      await loop;
    },
  };
}
