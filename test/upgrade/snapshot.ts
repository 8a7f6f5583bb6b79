// What an upgrade must leave as it is, read from the kernel and the API server and never from Patchbay's journal.
import { Shell } from '../../lab/cluster/shell.ts';
import { until } from '../../lab/process.ts';
import { NAMESPACE_PATH } from '../cluster/overlay-steps.ts';
import { leasesOf } from '../cluster/steps.ts';

const lines = async (shell, command) => (await shell.sh(command)).split('\n').filter(Boolean).toSorted();

/** The links, addresses, routes and rules of one network namespace, in both families. */
export async function kernelState(shell) {
  // The kernel adds an IPv6 address's local route only after duplicate address detection.
  const detecting = (link) => link.operstate === 'UP' && link.addr_info.some(({ tentative }) => tentative);
  await until('duplicate address detection', async () => !(await shell.links()).some(detecting));
  return {
    links: (await shell.links()).map((link) => ({
      index: link.ifindex,
      name: link.ifname,
      mac: link.address,
      mtu: link.mtu,
      up: link.flags.includes('UP'),
      master: link.master,
      addresses: link.addr_info.map(({ local, prefixlen }) => `${local}/${prefixlen}`).toSorted(),
    })),
    routes: await lines(shell, 'ip -4 route show table all; ip -6 route show table all'),
    rules: await lines(shell, 'ip -4 rule; ip -6 rule'),
  };
}

const overlayNamespaceOf = (worker) =>
  new (class extends Shell {
    entrance = () => [...worker.entrance(), 'nsenter', `--net=${NAMESPACE_PATH}`];
  })();

export async function claims(cluster) {
  return (await cluster.api.list('AddressClaim')).map(({ metadata, spec }) => ({
    uid: metadata.uid,
    address: spec.address,
    holders: spec.holders,
  }));
}

/** The addresses in host-local's files, the primary network's too. */
export const leases = (cluster) =>
  cluster.workers.flatMap((worker) =>
    ['podnet', 'local', 'executed-ipam'].flatMap((network) => leasesOf(worker, network)),
  );

async function podState(pod) {
  return { sandbox: pod.sandbox(), status: await pod.networkStatus(), ...(await kernelState(pod)) };
}

async function workerState(worker) {
  return { host: await kernelState(worker), overlay: await kernelState(overlayNamespaceOf(worker)) };
}

const byName = async (items, read) =>
  Object.fromEntries(await Promise.all(items.map(async (item) => [item.name, await read(item)])));

export async function snapshot(cluster, pods) {
  return {
    pods: await byName(pods, podState),
    workers: await byName(cluster.workers, workerState),
    claims: await claims(cluster),
    leases: leases(cluster),
  };
}
