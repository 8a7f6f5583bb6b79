import fc from 'fast-check';
import { expect, test } from 'vitest';
import { PodSettings } from '../pods/settings.ts';
import { ALLOWED_NAMESPACES, ALLOWED_OVN_PORTS, decideAccess, matchesPattern, refusalIn } from './access.ts';

const MACVLAN = { type: 'macvlan' };
const OVERLAY = { type: 'patchbay', driver: 'overlay' };

function refusal({ home = 'infra', allowed, ports, plugin = MACVLAN, cniArgs, ...spec }) {
  const annotations = { [ALLOWED_NAMESPACES]: allowed, [ALLOWED_OVN_PORTS]: ports };
  const nad = { namespace: home, name: 'net', annotations, config: { plugins: [plugin] } };
  return refusalIn(decideAccess(nad, { namespace: 'shop', cniArgs }, PodSettings.parse(spec)));
}

test.for([
  { home: 'shop' },
  { home: 'shop', allowed: 'other', plugin: OVERLAY },
  { allowed: 'shop' },
  { allowed: ' other , shop ', plugin: OVERLAY },
  { allowed: '*' },
  { home: 'default' },
  { globalNamespaces: ['infra'] },
  { defaultNetworks: ['infra/net@eth5'] },
  { home: 'kube-system', defaultNetworks: ['net'] },
  { namespaceIsolation: false },
])('a NAD serves the namespace shop with %j', (given) => {
  expect(refusal(given)).toBeUndefined();
});

test.for([
  {},
  { allowed: 'shopping, sh*' },
  { home: 'default', allowed: '' },
  { home: 'default', globalNamespaces: [] },
  { home: 'default', plugin: OVERLAY },
  { defaultNetworks: ['net'] },
  { defaultNetworks: ['infra/net'], allowed: 'other' },
  { defaultNetworks: ['infra/net'], plugin: OVERLAY },
  { namespaceIsolation: false, allowed: 'other' },
  { namespaceIsolation: false, plugin: OVERLAY },
])('a NAD is closed to the namespace shop with %j', (given) => {
  expect(refusal(given)).toMatchObject({ reason: 'NotAllowed' });
});

test('a refusal does not tell whether the NAD exists, or whom it serves', () => {
  const missing = decideAccess(
    { namespace: 'infra', name: 'net' },
    { namespace: 'shop' },
    PodSettings.parse({}),
  );
  expect(refusal({ allowed: 'bank', plugin: OVERLAY }).message).toBe(refusalIn(missing).message);
});

test.for([{ type: 'ovs' }, { type: 'ovs-cni' }, { type: 'patchbay', driver: 'ovs' }])(
  'on %j an OVN port needs the annotation, in the own namespace too and in any spelling',
  (plugin) => {
    const ask = (cniArgs, ports?) => refusal({ home: 'shop', plugin, cniArgs, ports })?.message;
    expect(ask({ mac: '02:00:00:00:00:01' })).toBeUndefined();
    expect(ask({ ovnPort: 'shop_a' })).toContain(ALLOWED_OVN_PORTS);
    expect(ask({ ovnPort: 'shop_a' }, 'other, shop_*')).toBeUndefined();
    expect(ask({ ovnPort: 'shop_a', OVNPORT: 'bank_a' }, 'shop_*')).toContain('"bank_a"');
  },
);

test('in a pattern, * matches any text and all else only itself', () => {
  const textOf = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 6 });
  const agrees = fc.property(textOf('a', 'b', '.', '*'), textOf('a', 'b', '.'), (pattern, text) => {
    const expression = new RegExp(`^${pattern.replaceAll('.', '\\.').replaceAll('*', '.*')}$`);
    expect(matchesPattern(pattern, text)).toBe(expression.test(text));
  });
  fc.assert(agrees, { seed: 16, numRuns: 3000 });
});
