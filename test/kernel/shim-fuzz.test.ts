// The shim's JSON reader under AddressSanitizer and UndefinedBehaviorSanitizer, with JSON.parse as the oracle.
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { scratchFolder } from '../../lab/build.ts';
import { ANNOTATIONS_CAPABILITY } from '../../lab/cni-chain.ts';
import { run } from '../../lab/process.ts';
import { entriesIn } from '../../src/model/annotation.ts';
import { DEFAULT_NETWORK_ANNOTATION, NETWORKS_ANNOTATION } from '../../src/model/names.ts';
import { isObject } from '../../src/model/schema.ts';

const KEYS = [NETWORKS_ANNOTATION, DEFAULT_NETWORK_ANNOTATION];
const RUNS = Number(process.env.FUZZ_RUNS ?? 10_000);
const SEED = Number(process.env.FUZZ_SEED ?? 15);

const space = fc.constantFrom('', '', '', ' ', '\n\t');
const escapeAt = (text, at) =>
  `"${text.slice(0, at)}\\u${text.charCodeAt(at).toString(16).padStart(4, '0')}${text.slice(at + 1)}"`;
const key = (name) =>
  fc.oneof(
    { weight: 4, arbitrary: fc.constant(`"${name}"`) },
    fc.nat(name.length - 1).map((at) => escapeAt(name, at)),
    fc.constant(`"${name}x"`),
  );
const anyValue = fc.json({ maxDepth: 2 });
/** As text, so that a key can come twice. */
const object = (...members) =>
  fc
    .tuple(
      fc.array(fc.tuple(fc.oneof(...members.map(([name, value]) => fc.tuple(key(name), value))), space), {
        maxLength: 5,
      }),
      space,
    )
    .map(
      ([pairs, gap]) =>
        `{${gap}${pairs.map(([[name, value], pad]) => `${name}${pad}:${pad}${value}${pad}`).join(',')}}`,
    );
const annotation = fc.oneof(
  fc
    .constantFrom(
      '',
      ' ',
      '[]',
      ' null\n',
      '[ ]',
      'nu ll',
      'blue',
      '[]x',
      '\0',
      `"${NETWORKS_ANNOTATION}":""`,
      '\u016eull',
    )
    .map(JSON.stringify),
  anyValue,
);
const annotations = object(...KEYS.map((name) => [name, annotation]), ['other', annotation]);
const runtimeConfig = object([ANNOTATIONS_CAPABILITY, annotations], [ANNOTATIONS_CAPABILITY, anyValue]);
const config = object(
  ['runtimeConfig', runtimeConfig],
  ['runtimeConfig', runtimeConfig],
  ['prevResult', object(['ips', anyValue])],
  ['driver', anyValue],
  ['args', annotations],
);

const byte = fc.oneof(fc.nat(255), fc.constantFrom(...Buffer.from('"\\{}[],:u0-.eE \0')));
const damaged = fc
  .tuple(
    config,
    fc.array(fc.tuple(fc.nat(), fc.nat(2), fc.array(byte, { maxLength: 2 })), { minLength: 1, maxLength: 3 }),
  )
  .map(([text, edits]) =>
    edits.reduce(
      (bytes, [at, cut, put]) => bytes.toSpliced(at % (bytes.length + 1), cut, ...put),
      [...Buffer.from(text)],
    ),
  );
const cutShort = fc.tuple(config, fc.nat()).map(([text, at]) => text.slice(0, at % text.length));
const nested = (depth) => `{"driver":${'['.repeat(depth)}${']'.repeat(depth)}}`;

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function expectedOf(text) {
  const root = isObject(parsed(text)) ? parsed(text) : {};
  const objectOrNothing = (value) => (isObject(value) ? value : undefined);
  const given = objectOrNothing(objectOrNothing(root.runtimeConfig)?.[ANNOTATIONS_CAPABILITY]);
  const isBlank = (value = '') =>
    typeof value === 'string' && /^[ \t\r\n]*(\[\]|null)?[ \t\r\n]*$/.test(value);
  return [
    'driver' in root,
    given !== undefined && KEYS.every((name) => isBlank(given[name])),
    objectOrNothing(root.prevResult),
    given,
  ];
}

test('the shim reads any text as JSON.parse does, and never outside it', async () => {
  using scratch = scratchFolder('fuzz');
  const program = join(scratch.path, 'fuzz');
  await run([
    'cc',
    '-O1',
    '-g',
    '-fsanitize=address,undefined',
    '-fno-sanitize-recover=all',
    '-o',
    program,
    join(import.meta.dirname, 'shim-fuzz.c'),
  ]);
  const inputs = fc
    .sample(fc.oneof(config, damaged, damaged, cutShort), { seed: SEED, numRuns: RUNS })
    .map((one) => Buffer.from(one));
  const deep = [63, 64, 1_000_000].map((depth) => Buffer.from(nested(depth)));
  const stdin = Buffer.concat(
    [...deep, ...inputs].flatMap((one) => [Buffer.from(Uint32Array.of(one.length).buffer), one]),
  );
  // Without address space randomisation, which older sanitizers cannot always map around.
  const lines = (await run(['setarch', '-R', program], { stdin, env: { ASAN_OPTIONS: 'detect_leaks=0' } }))
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(lines.splice(0, deep.length).map(([isDelegate]) => isDelegate)).toEqual([1, 0, 0]);

  const seen = { passes: 0, asks: 0, malformed: 0 };
  for (const [at, input] of inputs.entries()) {
    const text = input.toString('latin1');
    const [isDelegate, asksForNothing, ...spans] = lines[at];
    const [prevResult, given] = spans.map(([start, end]) => parsed(text.slice(start, end)));
    expect([!!isDelegate, !!asksForNothing, prevResult, given], text).toEqual(expectedOf(text));
    // What the shim lets pass, the agent must read as no network too.
    expect(asksForNothing ? KEYS.flatMap((name) => entriesIn(given[name] ?? '')) : [], text).toEqual([]);
    if (given) seen[asksForNothing ? 'passes' : 'asks']++;
    if (parsed(text) === undefined) seen.malformed++;
  }
  expect(Math.min(...Object.values(seen)), JSON.stringify(seen)).toBeGreaterThan(RUNS / 200);
});
