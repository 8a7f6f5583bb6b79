// The names that KubeVirt gives to links in a launcher Pod, from its pkg/network/namescheme and pkg/network/link.
import { hash } from 'node:crypto';

/** The Pod's interface for one of a VM's secondary networks. Before KubeVirt 1.0 it was `net<position>`. */
export function podInterfaceOf(network: string): string {
  return `pod${hash('sha256', network).slice(0, 11)}`;
}

/** What the bridge binding makes of a Pod's interface. A placeholder takes the interface's own name. */
export function bridgedNames(podInterface: string): { bridge: string; port: string; aside: string } {
  const stem = podInterface.replace(/^pod/, '');
  // `aside` is Patchbay's own, for the placeholder while a link is made under its name.
  return { bridge: `k6t-${stem}`, port: `${stem}-nic`, aside: `${stem}-old` };
}
