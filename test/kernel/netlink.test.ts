import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readlinkSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { withFileLock } from '../../src/linux/file-lock.ts';
import { namespaceId, watchLinks } from '../../src/linux/link-events.ts';
import { silentLog } from '../../src/runtime/log.ts';
import { createLink, deleteLink, getLink, listLinks, setLink } from '../../src/linux/links.ts';
import { readSysctl, setSysctl } from '../../src/linux/sysctl.ts';
import { namespace, testNode } from './drivers-fixture.ts';

function scratchFile() {
  const folder = mkdtempSync(join(tmpdir(), 'patchbay-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, 'file'), '');
  return join(folder, 'file');
}

function watch(host) {
  const events: unknown[] = [];
  const stop = new AbortController();
  watchLinks(host, { signal: stop.signal, log: silentLog }, (event) => events.push(event));
  onTestFinished(() => stop.abort());
  return events;
}

test("a refusal carries the operation, the errno and the kernel's words", () => {
  const { host } = testNode();
  expect(() => setLink(host, getLink(host, 'eth1').index, { mtu: 70000 })).toThrow(
    expect.objectContaining({
      reason: 'KernelRefused',
      code: 'EINVAL',
      explanation: 'mtu greater than device maximum',
    }),
  );
});

test('a list that takes many datagrams is whole', () => {
  const { node, host } = testNode();
  for (let n = 0; n < 100; n++)
    createLink(host, { kind: 'macvlan', name: `m${n}`, parent: getLink(host, 'eth1').index });
  expect(listLinks(host).map(({ name }) => name)).toEqual(node.links().map(({ ifname }) => ifname));
});

test('concurrent deletions of one link all succeed', async () => {
  const { node, host } = testNode();
  await Promise.all(Array.from({ length: 20 }, () => deleteLink(host, 'eth1')));
  expect(node.link('eth1')).toBeUndefined();
});

test('a sysctl is set in its namespace alone, and the thread comes home', () => {
  const home = readlinkSync('/proc/thread-self/ns/net');
  const [one, other] = [testNode(), testNode()];
  setSysctl(one.host, 'ipv4/conf/eth1/arp_ignore', '2');
  expect(one.node.exec(['cat', '/proc/sys/net/ipv4/conf/eth1/arp_ignore'])).toBe('2\n');
  expect(readSysctl(other.host, 'ipv4/conf/eth1/arp_ignore')).toBe('0');
  expect(readlinkSync('/proc/thread-self/ns/net')).toBe(home);
});

test("only a network namespace other than the host's is a sandbox", () => {
  const { node, podNetns } = testNode();
  const pod = namespace();
  expect(podNetns.identify(pod.path).inode).toBe(statSync(pod.path).ino);
  for (const path of [scratchFile(), '/run/netns/absent', '/proc/self/ns/uts', tmpdir()]) {
    expect(podNetns.identify(path)).toBeUndefined();
  }
  expect(() => podNetns.identify(node.path)).toThrow(/node's own network namespace/);
});

test("no call keeps a Pod's namespace alive", async () => {
  const { node, host, podNetns } = testNode();
  const pod = namespace();
  node.ip(`link add outer up type veth peer name net1 netns ${pod.name}`);
  pod.ip('link set net1 up', 'address add 192.0.2.1/24 dev net1');
  watch(host);
  listLinks(host);
  const descriptors = readdirSync('/proc/self/fd').length;
  namespaceId(host, pod.path);
  const [, link] = await podNetns.links(pod.path);
  await podNetns.announce(pod.path, link.index, ['192.0.2.1/24']);
  await podNetns.probe({
    netns: pod.path,
    index: link.index,
    addresses: ['192.0.2.1/24'],
    purpose: 'routine',
  });
  pod.delete();
  await expect.poll(() => node.link('outer')).toBeUndefined();
  expect(readdirSync('/proc/self/fd').length).toBeLessThanOrEqual(descriptors);
  expect(namespaceId(host, pod.path)).toBeUndefined();
});

test('a loop over many Pods keeps few of their descriptors', async () => {
  const { podNetns } = testNode();
  const pod = namespace();
  const open = () => readdirSync('/proc/self/fd').length;
  const before = open();
  // Each spelling of the path stands for another Pod.
  for (let slashes = 0; slashes < 1000; slashes++) podNetns.identify('/'.repeat(slashes) + pod.path);
  expect(open() - before).toBeLessThan(250);
  await expect.poll(open).toBeLessThanOrEqual(before);
});

test("events tell of the host's links and of deletions in a Pod", async () => {
  const { node, host } = testNode();
  const pod = namespace();
  pod.ip('link add inner type bridge');
  const nsid = namespaceId(host, pod.path);
  const index = pod.link('inner')?.ifindex;
  const events = watch(host);
  node.ip('link add br0 type bridge', 'link set eth1 master br0', 'link set eth1 nomaster', 'link del br0');
  pod.ip('link del inner');
  await expect.poll(() => events).toContainEqual({ kind: 'peer-deleted', nsid, index });
  expect(events).toContainEqual(expect.objectContaining({ kind: 'host', name: 'br0', deleted: false }));
  expect(events).toContainEqual(expect.objectContaining({ kind: 'host', name: 'br0', deleted: true }));
  expect(events).not.toContainEqual(expect.objectContaining({ name: 'eth1', deleted: true }));
});

test('lost events are reported, and later ones still arrive', async () => {
  const { node, host } = testNode();
  const events = watch(host);
  const { index } = getLink(host, 'eth1');
  for (let n = 0; n < 10_000; n++) setLink(host, index, { alias: `alias ${n}` });
  await expect.poll(() => events).toContainEqual({ kind: 'overflow' });
  const later = () => {
    node.ip('link set wire alias later');
    return events.slice(-3);
  };
  await expect.poll(later).toContainEqual(expect.objectContaining({ name: 'wire' }));
});

test('a watch does not keep the process from exiting', () => {
  const script = `import { openHost } from './src/linux/host.ts';
    import { watchLinks } from './src/linux/link-events.ts';
    watchLinks(openHost('${namespace().path}'), { signal: new AbortController().signal, log: console }, () => {});`;
  const child = spawnSync(process.execPath, ['--import', 'tsx', '--input-type=module', '-e', script], {
    timeout: 40_000,
  });
  expect(child.status, String(child.stderr)).toBe(0);
});

test('a file lock waits for another process, and gives up with a reason', async () => {
  const path = scratchFile();
  const holder = spawn('flock', [path, 'sh', '-c', 'echo held; cat']);
  await once(holder.stdout, 'data');
  await expect(withFileLock(path, () => 1, 30)).rejects.toThrow(/stayed locked/);
  const waiting = withFileLock(path, () => spawnSync('flock', ['-n', path, 'true']).status);
  holder.stdin.end();
  expect(await waiting).toBe(1);
  expect(spawnSync('flock', ['-n', path, 'true']).status).toBe(0);
});
