// Ways to see what an overlay lets through, for any of the lab's shells.
import { randomBytes } from 'node:crypto';
import { expect } from 'vitest';
import { segmentOf } from '../../src/features/overlay/node/naming.ts';

/** WireGuard tries a handshake again after five seconds, and gives up a session that is not answered after fifteen. */
export const AFTER_HANDSHAKE = { seconds: 30 };

export const randomKey = () => randomBytes(32).toString('base64');

/** Prints each packet's text as it arrives. */
export async function capture(shell, link, filter = '') {
  const tcpdump = shell.spawn(['tcpdump', '-i', link, '-Z', 'root', '-nlA', '--immediate-mode', filter]);
  await tcpdump.printed('listening on');
  return tcpdump;
}

/** Pings with the marker, of at most 16 bytes, as the payload. */
export const sendMarker = (shell, address, marker) =>
  shell.exec(['ping', '-c3', '-i0.02', '-w20', '-s200', '-p', Buffer.from(marker).toString('hex'), address]);

const SEND = `
const [port, hex, link, ...targets] = process.argv.slice(1);
for (const target of targets) {
  const socket = require('dgram').createSocket(target.includes(':') ? 'udp6' : 'udp4');
  socket.bind(() => {
    socket.setBroadcast(true);
    const address = target.startsWith('ff02') ? target + '%' + link : target;
    socket.send(Buffer.from(hex, 'hex'), port, address, (error) => { if (error) throw error; socket.close(); });
  });
}`;

/** Sends a broadcast frame that holds the marker, in the overlay's own VXLAN header, to each target. */
export function sendVxlan(shell, overlay, marker, { targets, link = '', node = process.execPath }) {
  const { vni, port } = segmentOf(overlay);
  const header = `08000000${vni.toString(16).padStart(6, '0')}00`;
  const frame = `ffffffffffff02000000000188b5${Buffer.from(marker.padEnd(64)).toString('hex')}`;
  return shell.exec([node, '-e', SEND, String(port), header + frame, link, ...targets]);
}

/** Pings fifty times a second while `disturb` runs, and expects an answer to each. */
export async function expectNoLoss(shell, address, disturb) {
  await using ping = shell.spawn(['ping', '-n', '-i0.02', address]);
  await ping.printed('icmp_seq=');
  await disturb();
  const answered = () =>
    Array.from(ping.stdout.matchAll(/bytes from .*icmp_seq=(\d+)/g), ([, n]) => Number(n));
  const last = Math.max(...answered()) + 25;
  await expect.poll(() => Math.max(...answered())).toBeGreaterThan(last + 25);
  const seen = new Set(answered());
  expect(Array.from({ length: last }, (_, at) => at + 1).filter((n) => !seen.has(n))).toEqual([]);
}
