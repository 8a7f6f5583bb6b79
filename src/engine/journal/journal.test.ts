import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { networkStatus } from '../../model/status.ts';
import { Journal } from './journal.ts';

/** Written by the engine in format 1: one settled sandbox, and one killed halfway through a change. Never edit it. */
const FORMAT_1 = join(import.meta.dirname, '../../../test/fixtures/journal-1');

function copyOfFormat1() {
  const folder = mkdtempSync(join(tmpdir(), 'journal-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  cpSync(FORMAT_1, folder, { recursive: true });
  return folder;
}

test('a journal in format 1 opens whole, and is written back as it was', async () => {
  const stored = readdirSync(FORMAT_1).map((name) => JSON.parse(readFileSync(join(FORMAT_1, name), 'utf8')));
  const journal = new Journal(copyOfFormat1());
  const { records, damaged } = await journal.load();
  expect([records, damaged]).toEqual([stored, []]);
  expect(JSON.parse(networkStatus(records[0].attachments))).toMatchObject([
    { name: 'podnet', ips: ['10.244.1.2'], default: true },
    { name: 'shop/blue', ips: ['192.0.2.2'], gateway: ['192.0.2.1'] },
    { name: 'shop/red', mac: '02:00:00:00:00:07', mtu: 1400 },
    { name: 'shop/card', interface: 'net3' },
  ]);
  for (const record of records) await journal.write(record, 'intent');
  expect((await journal.load()).records).toEqual(stored);
});

test.each([
  ['cut short', '{"version":1,"key":"bad'],
  ['of the wrong shape', '{"version":1,"key":"bad"}'],
  ["another sandbox's", readFileSync(join(FORMAT_1, '8d20e6b4c1f7.json'), 'utf8')],
])('a record that is %s is set aside unchanged, and the others load', async (_, text) => {
  const folder = copyOfFormat1();
  writeFileSync(join(folder, 'bad.json'), text);
  const { records, damaged } = await new Journal(folder).load();
  expect([records.length, damaged.map(({ file }) => readFileSync(file, 'utf8'))]).toEqual([2, [text]]);
});

test.each(['', '\0\0\0'])('a first write that a power cut left as %j is no damage', async (text) => {
  const folder = copyOfFormat1();
  writeFileSync(join(folder, 'new.json'), text);
  const { records, damaged } = await new Journal(folder).load();
  expect([records.length, damaged]).toEqual([2, []]);
});

test("a later release's record stops the agent, rather than pass for damage", async () => {
  const folder = copyOfFormat1();
  writeFileSync(join(folder, 'later.json'), '{"version":2}');
  await expect(new Journal(folder).load()).rejects.toThrow('is in format 2; run the release that wrote it');
  expect(readdirSync(folder)).toContain('later.json');
});

test('a write that is cut short at any byte leaves the record before it, and the next write is whole', async () => {
  const folder = copyOfFormat1();
  const journal = new Journal(folder);
  const [record] = (await journal.load()).records;
  const file = join(folder, `${record.key}.json`);
  await journal.write({ ...record, pausedBy: 'first' }, 'intent');
  const synced = readFileSync(file).length;
  await journal.write({ ...record, pausedBy: 'second' }, 'progress');
  const whole = readFileSync(file);
  const reopened = async () => (await new Journal(folder).load()).records[0].pausedBy;
  expect(await reopened()).toBe('second');
  for (let cut = synced; cut < whole.length - 1; cut += 97) {
    writeFileSync(
      file,
      Buffer.concat([whole.subarray(0, cut), Buffer.alloc(cut % 2 ? whole.length - cut : 0)]),
    );
    expect(await reopened()).toBe('first');
  }
  const next = new Journal(folder);
  await next.load();
  await next.write({ ...record, pausedBy: 'third' }, 'progress');
  expect(await reopened()).toBe('third');
});

test("a record's file does not grow with its writes", async () => {
  const folder = copyOfFormat1();
  const journal = new Journal(folder);
  const [record] = (await journal.load()).records;
  for (let count = 0; count < 100; count++)
    await journal.write({ ...record, pausedBy: String(count) }, 'progress');
  expect(readFileSync(join(folder, `${record.key}.json`)).length).toBeLessThan(40_000);
  expect((await new Journal(folder).load()).records[0].pausedBy).toBe('99');
});
