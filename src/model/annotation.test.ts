import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parseDefaultNetworkAnnotation, parseNetworksAnnotation } from './annotation.ts';
import { Fault } from './fault.ts';
import { nameInterfaces } from './interface-names.ts';

const parse = (text) => parseNetworksAnnotation(text, 'ns-a');
const one = (entry) => parse(JSON.stringify([{ name: 'net-a', ...entry }])).selections[0];
function attachments(text) {
  const { selections } = parse(text);
  return nameInterfaces(selections, []).map(
    (name, at) => `${selections[at].namespace}/${selections[at].name}@${name}`,
  );
}

const A_AND_B = ['ns-a/net-a@net1', 'ns-a/net-b@net2'];
const rails = [1, 2, 3, 4, 5, 6, 7, 8];

test.each([
  ['net-a, net-b', A_AND_B],
  ['net-a,net-a', ['ns-a/net-a@net1', 'ns-a/net-a@net2']],
  ['ns-b/net-a@eth200', ['ns-b/net-a@eth200']],
  ['net-a@migration0', ['ns-a/net-a@migration0']],
  ['ns-a/vf-a, ns-a/vf-b, ns-a/bond-a', ['ns-a/vf-a@net1', 'ns-a/vf-b@net2', 'ns-a/bond-a@net3']],
  ['net-a,net-b,net-c,net-d,', [...A_AND_B, 'ns-a/net-c@net3', 'ns-a/net-d@net4']],
  ['[ { "name" : "net-a" }, { "name" : "net-b" } ]', A_AND_B],
  [
    `[${rails.map((n) => `{"name":"rail${n}","namespace":"ns-b"}`).join(',\n')}]`,
    rails.map((n) => `ns-b/rail${n}@net${n}`),
  ],
  ['net-a@data, net-b', ['ns-a/net-a@data', 'ns-a/net-b@net2']],
  ['net-a, net-b@net1', ['ns-a/net-a@net2', 'ns-a/net-b@net1']],
  ['ns-b / net.a @ x', ['ns-b/net.a@x']],
  ['net-a net-b', A_AND_B],
  ['net-a\r\nnet-b\r\n', A_AND_B],
  ['- net-a\n- net-b', A_AND_B],
  ['[net-a, net-b]', A_AND_B],
  ['["net-a", "net-b"]', A_AND_B],
  ['"net-a,net-b"', A_AND_B],
  ["[{'name': 'net-a'}, {'name': 'net-b'},]", A_AND_B],
  ['\uFEFF[{"Name": "Net-A", "mac": "", "ips": null}, {name: "ns-a/net-b"}]', A_AND_B],
  ['{"name": "net-a", "interfaceRequest": "old"}', ['ns-a/net-a@old']],
])('%j is accepted, with its order and names', (text, expected) => {
  expect(attachments(text)).toEqual(expected);
});

test.each([undefined, '', ' \n', '[]', '[ ]', '""', 'null'])('%j asks for no network', (text) => {
  expect(parse(text).selections).toEqual([]);
});

test('every key of the standard is read, in its canonical spelling', () => {
  const portMappings = [{ hostPort: '8080', containerPort: 80, protocol: 'TCP' }];
  const cniArgs = { mac: '02:00:00:f4:00:07', ovnPort: 'port-a' };
  expect(
    one({
      interface: 'pod0a1b2c3d4e5',
      ips: ['192.0.2.22', '2001:DB8:5c7:0::8/64'],
      mac: '02:1A:2B:3C:4D:5E',
      'default-route': '192.0.2.1',
      'cni-args': cniArgs,
      portMappings,
      bandwidth: { ingressRate: 2048, ingressBurst: '300' },
      'infiniband-guid': '24-8A-07-03-00-8D-AE-2F',
      'ipam-claim-reference': 'claim-a',
    }),
  ).toEqual({
    namespace: 'ns-a',
    name: 'net-a',
    interface: 'pod0a1b2c3d4e5',
    ips: ['192.0.2.22', '2001:db8:5c7::8/64'],
    mac: '02:1a:2b:3c:4d:5e',
    defaultRoute: ['192.0.2.1'],
    cniArgs,
    portMappings: [{ hostPort: 8080, containerPort: 80, protocol: 'tcp' }],
    bandwidth: { ingressRate: 2048, ingressBurst: 300 },
    infinibandGuid: '24:8a:07:03:00:8d:ae:2f',
    ipamClaim: 'claim-a',
  });
});

test('a key that does nothing is accepted with a warning', () => {
  const text = '[{ "name": "net-a", "ips": [ "192.0.2.29/24" ], "gateway": [ "192.0.2.22" ] }]';
  expect(parse(text)).toMatchObject({
    selections: [{ ips: ['192.0.2.29/24'] }],
    warnings: [{ message: 'entry 1: the key "gateway" has no effect', path: [0, 'gateway'] }],
  });
});

describe('a refusal names the entry and the cause', () => {
  test.each([
    ['[ { "name": "net-a", "ips": [ "192.0.2.104/24" ] ]', /not valid JSON.*line 1, column 50/],
    ['[', /not valid JSON/],
    ['[{}]', /entry 1: it has no "name"/],
    ['[{"name":"a"}, 7]', /entry 2: it must be a name or an object/],
    ['a/b/c', /entry 1: name: "a\/b\/c" is not a Kubernetes name/],
    ['a@', /entry 1: name/],
    [' , ', /names no network; write \[\]/],
    ['-', /names no network/],
    ['[{"name":"a","ips":["192.0.2.300"]}]', /entry 1: ips\[0\]: "192.0.2.300" is not an IP address/],
    ['[{"name":"a","ips":["010.0.0.1"]}]', /is not an IP address/],
    ['[{"name":"a","mac":"01:00:5e:00:00:01"}]', /mac: .* is not a unicast MAC/],
    ['[{"name":"x/a","namespace":"y"}]', /namespace is given twice/],
    ['a@x, b@x', /entry 2: the interface "x" is asked for twice/],
    [
      '[{"name":"a","default-route":["192.0.2.1"]},{"name":"b","default-route":["192.0.2.2"]}]',
      /entry 2: a second IPv4 default-route/,
    ],
  ])('%s', (text, message) => {
    expect(() => parse(text)).toThrow(message);
  });
});

describe("a tenant's text stays text", () => {
  test.each(['../x', 'a;IP=1', 'a=b', 'a b', 'x%d', '..', 'sixteen-letters!', 'ü'])(
    '%j is no interface name',
    (name) => {
      expect(() => one({ interface: name })).toThrow(/is not an interface name/);
    },
  );

  test.each([
    { mac: '02:00:00:00:00:01;K8S_POD_NAME=x' },
    { ips: ['192.0.2.1;MAC=x'] },
    { ips: ['fe80::1%x;A=b'] },
  ])('%j cannot reach CNI_ARGS', (entry) => {
    expect(() => one(entry)).toThrow(/is not a/);
  });

  test.each(['eth0', 'lo'])('%s cannot be claimed', (name) => {
    expect(() => parse(`net-a@${name}`)).toThrow(`the interface "${name}" is the Pod's own`);
  });

  test('no escape code reaches a message', () => {
    expect(() => one({ mac: '\u001b[2J\u009b\u202e' })).toThrow(String.raw`"\u001b[2J\u009b\u202e" is not`);
    expect(parse('[{"name":"a","\\u001b]0;x":1}]').warnings.map(({ message }) => message)).toEqual([
      String.raw`entry 1: the key "\u001b]0;x" has no effect`,
    ]);
  });
});

test('64 attachments and 64 levels of JSON are the limits', () => {
  expect(parse('a,'.repeat(64)).selections).toHaveLength(64);
  expect(() => parse('a,'.repeat(65))).toThrow('65 entries are over the limit of 64');
  const nested = (levels) =>
    `[{"name":"a","cni-args":${'{"a":'.repeat(levels - 2)}1${'}'.repeat(levels - 2)}}]`;
  expect(parse(nested(64)).selections).toHaveLength(1);
  expect(() => parse(nested(65))).toThrow('limit of 64 levels');
  expect(() => parse(nested(20_000))).toThrow('limit of 64 levels');
});

test('an annotation of the largest size that Kubernetes allows gets a short refusal', () => {
  for (const text of [
    `[{"name":"a${' '.repeat(250_000)}b"}]`,
    'a/'.repeat(125_000),
    `[{"name":"a","ips":"${'1 '.repeat(125_000)}"}]`,
  ]) {
    expect(() => parse(text)).toThrow(/^.{1,300}$/);
  }
});

test('the default-network annotation names one network', () => {
  expect(parseDefaultNetworkAnnotation('net-a', 'kube-system')).toMatchObject({
    namespace: 'kube-system',
    name: 'net-a',
  });
  expect(() => parseDefaultNetworkAnnotation('a,b', 'kube-system')).toThrow('name only one');
});

describe('properties', () => {
  const seeded = { seed: 20_261, numRuns: 400 };
  const label = fc.stringMatching(/^[a-z]([a-z0-9-]{0,8}[a-z0-9])?$/);
  const entries = fc
    .array(fc.record({ name: label, namespace: fc.option(label, { nil: undefined }), named: fc.boolean() }), {
      minLength: 1,
      maxLength: 8,
    })
    .map((all) =>
      all.map(({ named, ...rest }, at) => ({ ...rest, interface: named ? `if${at}` : undefined })),
    );

  test('both forms of the same entries read alike, however they are spaced', () => {
    fc.assert(
      fc.property(entries, fc.constantFrom(',', ', ', ' ,\n', '\r\n'), (all, separator) => {
        const short = all.map(
          (e) => `${e.namespace ? `${e.namespace}/` : ''}${e.name}${e.interface ? `@${e.interface}` : ''}`,
        );
        const expected = all.map((entry) => ({ ...entry, namespace: entry.namespace ?? 'ns-a' }));
        expect(parse(short.join(separator)).selections).toEqual(expected);
        expect(parse(JSON.stringify(all, null, separator.length)).selections).toEqual(expected);
      }),
      seeded,
    );
  });

  test('JSON that is cut short is refused, never read as a shorter list', () => {
    fc.assert(
      fc.property(entries, fc.nat(), (all, cut) => {
        const text = JSON.stringify(all);
        expect(() => parse(text.slice(0, 1 + (cut % (text.length - 1))))).toThrow(Fault);
      }),
      seeded,
    );
  });

  test('any text gives selections or a printable refusal', () => {
    const field = fc.constantFrom(
      'name',
      'namespace',
      'interface',
      'ips',
      'mac',
      'default-route',
      'portMappings',
      '__proto__',
    );
    const json = fc
      .array(fc.dictionary(field, fc.jsonValue({ stringUnit: 'binary' })))
      .map((value) => JSON.stringify(value));
    const outcome = (text) => {
      try {
        return `accepted ${parse(text).selections.length}`;
      } catch (error) {
        return `${error.reason} ${error.message}`;
      }
    };
    fc.assert(
      fc.property(fc.oneof(fc.string({ unit: 'binary' }), json), (text) => {
        expect(outcome(text)).toMatch(/^(accepted|InvalidAnnotation|NotAllowed|LimitExceeded) \P{Cc}+$/u);
      }),
      seeded,
    );
  });
});
