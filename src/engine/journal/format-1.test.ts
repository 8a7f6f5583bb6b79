// Each line of the released agent's files is a state that an upgrade can find.
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Journal } from './journal.ts';

const FIXTURES = join(import.meta.dirname, '../../../test/fixtures/journal-1');
const FILES = readdirSync(FIXTURES).filter((name) => name.endsWith('.json'));
const linesOf = (file) => readFileSync(join(FIXTURES, file), 'utf8').trim().split('\n');

async function load(file, line) {
  const folder = mkdtempSync(join(tmpdir(), 'journal-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, file), line);
  const journal = new Journal(folder);
  const { records, damaged } = await journal.load();
  expect(damaged).toEqual([]);
  return { folder, journal, record: records[0] };
}

/** The attachments in the last line that `matches`, of the file whose name starts so. */
async function attachmentsIn(start, matches = '') {
  const file = FILES.find((name) => name.startsWith(start));
  const line = linesOf(file).findLast((one) => one.includes(matches));
  return (await load(file, line)).record.attachments;
}

test.for(FILES)('every state in %s loses nothing, and is the same once written as format 2', async (file) => {
  const kept = ({ phase, spec, lease, devices, state, link, result, undoFailures }) => ({
    phase,
    spec: { ...spec, primary: undefined },
    lease,
    devices,
    undoFailures,
    ...(!['unplugged', 'releasing', 'claiming'].includes(phase) && {
      state,
      result,
      link: link && [link.index, link.mac, link.mtu, link.dependsOn, link.hostInterfaces],
    }),
  });
  for (const line of linesOf(file)) {
    const { attachments, steering: _, netnsIdentity: inode, netnsCookie: cookie, ...rest } = JSON.parse(line);
    const { folder, journal, record } = await load(file, line);
    expect(record).toMatchObject({ ...rest, version: 2 });
    expect(record.netnsIdentity).toEqual({ inode, cookie });
    expect(record.attachments.map(kept)).toEqual(attachments.map(kept));
    expect(record.attachments.map(({ spec }) => spec.primary)).toEqual(
      attachments.map(({ primary }) => primary),
    );
    await journal.write(record, 'progress');
    expect(readFileSync(join(folder, file), 'utf8')).toMatch(/^\{"version":2,.*\n$/);
    expect((await new Journal(folder).load()).records).toEqual([record]);
  }
});

test("the primary network is a plugin's, so that its DEL is run, and keeps its addresses", async () => {
  const [primary] = await attachmentsIn('3f9c1a7e');
  expect(primary).toMatchObject({
    driver: { name: 'plugin', member: 0 },
    spec: { primary: true },
    link: { addresses: ['10.244.1.2/24'] },
  });
  expect(primary.spec.prevResult).toBeUndefined();
});

test("a chain's other members become steps, and an executed IPAM plugin a source", async () => {
  const [, chain] = await attachmentsIn('89ca50fa');
  expect(chain.steps).toEqual([1, 2].map((member) => ({ name: 'plugin', member })));
  const [, pooled, executed] = await attachmentsIn('2414189e');
  expect([pooled.driver.name, pooled.source.name]).toEqual(['plugin', 'cluster']);
  expect([executed.driver.name, executed.source?.name]).toEqual(['plugin', undefined]);
  const file = '3f9c1a7e52b4.json';
  const [line] = linesOf(file);
  const withDhcp = line
    .replace('"source":{"name":"host-local","member":0},', '')
    .replace('{"type":"host-local","subnet":"192.0.2.0/24"}', '{"type":"dhcp"}');
  const [, leased] = (await load(file, withDhcp)).record.attachments;
  expect([leased.driver.name, leased.source]).toEqual(['macvlan', { name: 'plugin', member: 0 }]);
});

test("the sandbox's default routes go to the attachment that has them", async () => {
  const added = [{ family: 4, index: 4, gateway: '198.18.66.1', metric: 0 }];
  const displaced = [{ family: 4, index: 2, gateway: '10.244.1.1', metric: 0 }];
  expect((await attachmentsIn('1c47d5c7')).map(({ stepStates }) => stepStates)).toEqual([
    undefined,
    undefined,
    { 'default-route': { routes: added, added, displaced } },
  ]);
  const [, dual] = await attachmentsIn('221be829');
  expect(dual.steps).toEqual([{ name: 'default-route' }]);
  expect(dual.stepStates['default-route'].routes.map(({ family }) => family)).toEqual([4, 6]);
});

test('of a chain that failed, only the stages that had begun are to be undone', async () => {
  const [, failed] = await attachmentsIn('50612246', 'failedAt');
  expect(failed.startedStages).toEqual(['link', 'plugin/1']);
});

test('a lost link is remembered while it is away, and not after its repair', async () => {
  const [, unplugged] = await attachmentsIn('c0f273ae');
  expect(unplugged.former).toMatchObject({ link: { index: 3 }, addresses: [unplugged.lease.ips[0].address] });
  const [, repaired] = await attachmentsIn('d79a45d7');
  expect([repaired.phase, repaired.former]).toEqual(['attached', undefined]);
});

test.for([
  ['sriov', undefined, true],
  ['sriov', 7, undefined],
  ['host-device', undefined, undefined],
])('a link of %s with the index %s is held by its Pod: %s', async ([name, index, isHeld]) => {
  const isWhole = (line) => line.includes('"driver":{"name":"macvlan"') && line.includes('"attached"');
  const file = FILES.find((one) => linesOf(one).some(isWhole));
  const stored = JSON.parse(linesOf(file).findLast(isWhole));
  const old = stored.attachments.find(({ driver, phase }) => driver && phase === 'attached');
  const attachments = [{ ...old, driver: { name, member: 0 }, link: { ...old.link, index } }];
  const { record } = await load(file, JSON.stringify({ ...stored, attachments }));
  expect(record.attachments[0].link.heldByPod).toBe(isHeld);
});
