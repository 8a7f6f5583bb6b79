import { expect } from 'vitest';
import { withoutPrefix } from '../../src/model/ip.ts';

export const NAMESPACE_PATH = '/run/patchbay/overlay/netns';

export const overlay = (fields = {}) => ({ type: 'patchbay', driver: 'overlay', ...fields });

export const addressOf = async (pod, link = 'net1') => withoutPrefix((await pod.addresses(link))[0]);

export const statusOf = async (cluster, node) =>
  (await cluster.api.get('PatchbayNode', node))?.status?.overlay;

const runsWireguardGo = async (worker) =>
  (await worker.attempt(['sh', '-c', 'grep -qsx wireguard-go /proc/[0-9]*/comm'])).code === 0;

/** The last column of `wg show all FIELD`, for either kind of WireGuard. */
export async function wg(worker, field) {
  const sockets = 'mkdir -p /run/wireguard; mount --bind /run/patchbay/overlay/wireguard-go /run/wireguard';
  const inside = ['nsenter', `--net=${NAMESPACE_PATH}`, 'unshare', '--mount'];
  const rows = await worker.exec([...inside, 'sh', '-ec', `${sockets}; wg show all ${field}`]);
  return rows.match(/\S+$/gm)?.sort() ?? [];
}

export async function expectNoOverlay(cluster, worker) {
  await expect.poll(() => worker.exists(NAMESPACE_PATH), { message: worker.name }).toBe(false);
  await expect.poll(() => runsWireguardGo(worker), { message: worker.name }).toBe(false);
  await expect.poll(() => statusOf(cluster, worker.name)).toBeUndefined();
  expect(await worker.exec(['ss', '-Huln', 'sport', '51830'])).toBe('');
}
