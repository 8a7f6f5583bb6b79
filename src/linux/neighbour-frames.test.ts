import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ipFromBytes } from '../model/ip.ts';
import { macFromBytes } from './codec.ts';
import { announcementFrame, answerIn, probeFrame } from './neighbour-frames.ts';

const seeded = { seed: 4862, numRuns: 300 };
const bytes = (length) => fc.uint8Array({ minLength: length, maxLength: length });
const ips = fc
  .oneof(bytes(4), bytes(16))
  .map(ipFromBytes)
  .filter(({ value }) => value !== 0n);
const macs = bytes(6).map((mac) => macFromBytes(Buffer.from(mac)));

test('an announcement lays claim to its address, and a probe does not', () => {
  const property = fc.property(ips, macs, (ip, mac) => {
    expect(answerIn(announcementFrame(ip, mac))).toEqual({ ip, mac });
    expect(answerIn(probeFrame(ip, mac))?.ip).not.toEqual(ip);
  });
  fc.assert(property, seeded);
});

test('a frame that is cut short gives the whole answer or none', () => {
  const property = fc.property(ips, macs, fc.nat(90), (ip, mac, length) => {
    const answer = answerIn(announcementFrame(ip, mac).subarray(0, length));
    expect(answer).toEqual(length >= (ip.family === 4 ? 32 : 78) ? { ip, mac } : undefined);
  });
  fc.assert(property, seeded);
});

test('an advertisement that has passed a router is no answer', () => {
  const frame = announcementFrame({ family: 6, value: 1n }, '02:00:00:00:00:01');
  frame[21] = 254;
  expect(answerIn(frame)).toBeUndefined();
});
