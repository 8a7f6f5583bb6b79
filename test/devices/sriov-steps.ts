import type { Guest } from '../../lab/guest/guest.ts';
import type { GuestNamespace } from '../../lab/guest/namespace.ts';
import type { GuestPod } from '../../lab/guest/pod.ts';

export const RESOURCE = 'example.com/fast';

/** A NAD whose VF comes from the kubelet. */
export const vfNad = (ns: GuestNamespace, name: string, config: object = {}) =>
  ns.nad(name, { type: 'sriov', ...config }, { 'k8s.v1.cni.cncf.io/resourceName': RESOURCE });

export const granting = (guest: Guest, ...vfs: number[]) => ({
  [RESOURCE]: vfs.map((vf) => guest.vfAddress(vf)),
});

/** All that must come back: the PF's record of a VF, and its link on the host if it has one. */
export async function snapshot(guest: Guest, vf: number) {
  const links = await guest.ip('-d', 'link');
  const link = links.find(({ parentdev }) => parentdev === guest.vfAddress(vf));
  const { ifname, address, mtu, operstate } = link ?? {};
  return { record: await guest.vfRecord(vf), link: link && { ifname, address, mtu, operstate } };
}

export const complaint = async (pod: GuestPod) => (await pod.condition())?.message;

export const statusOf = async (pod: GuestPod, name = 'net1') =>
  (await pod.networkStatus()).find((entry) => entry.interface === name);
