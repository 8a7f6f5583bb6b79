import fc from 'fast-check';
import { expect, test } from 'vitest';
import { plan } from '../../../model/plan.ts';
import { podInterfaceOf } from './names.ts';
import { revisePrimary, reviseSecondary } from './selections.ts';

const network = (name) => ({ namespace: 'ns', name, config: { name, plugins: [] }, annotations: {} });
const entry = (name, rest = {}) => ({ namespace: 'ns', name, interface: podInterfaceOf(name), ...rest });
const attached = (selection, device?) => ({
  interface: selection.interface,
  selection,
  network: network(selection.name),
  device,
});
const guest = (name) => ({ kind: 'VirtualMachine', name: 'vm', interface: name });

function launcher(interfaces, status = {}, multus = {}) {
  const networks = interfaces.map(({ name }) => ({ name, multus: { networkName: name, ...multus } }));
  const spec = { networks: [{ name: 'default' }, ...networks], domain: { devices: { interfaces } } };
  return { kind: 'VirtualMachine', node: 'w1', instance: { metadata: { name: 'vm' }, spec, status } };
}

test('an interface has the name that KubeVirt 1.8.4 gave it', () => {
  expect(podInterfaceOf('blue')).toBe('pod16477688c0e');
});

test("the VM's interfaces are known by their hashed or ordinal names, and a sidecar's is not one", () => {
  const asked = [entry('a'), entry('b', { interface: 'net2' }), entry('sidecar', { interface: undefined })];
  const { selections } = reviseSecondary(asked, [], launcher([{ name: 'a' }, { name: 'b' }]));
  expect(selections.map((one) => one.guest)).toEqual([guest('a'), guest('b'), undefined]);
});

test.for([
  [{}, undefined],
  [{ nodeName: 'w1', migrationState: {} }, undefined],
  [{ nodeName: 'w2' }, true],
  [{ migrationState: {} }, true],
])('with the status %j, the guest runs elsewhere: %s', ([status, elsewhere]) => {
  const { selections } = reviseSecondary([entry('a')], [], launcher([{ name: 'a' }], status));
  expect(selections[0].guest.elsewhere).toBe(elsewhere);
});

test.for([
  ['bridge', guest('a')],
  ['masquerade', undefined],
])("a default network with the %s binding is the guest's: %j", ([binding, expected]) => {
  const vm = launcher([{ name: 'a', [binding]: {} }], {}, { default: true });
  expect(revisePrimary(entry('a', { interface: 'eth0' }), vm).guest).toEqual(expected);
});

test.for([
  ['is still in the instance', launcher([{ name: 'a' }]), 1],
  ['has lost its instance', { ...launcher([]), instance: undefined }, 1],
  ['is marked absent', launcher([{ name: 'a', state: 'absent' }]), 0],
  ['has left the instance', launcher([]), 0],
])('a device that the annotation omits, whose interface %s', ([, vm, kept]) => {
  const present = [attached(entry('a', { guest: guest('a') }), { id: 'vf0' })];
  expect(reviseSecondary([], present, vm).selections).toHaveLength(kept);
});

test('an interface stays on its network when the annotation names another, with a warning', () => {
  const present = [attached(entry('a', { guest: guest('a') }))];
  const moved = [entry('a', { name: 'other' })];
  expect(reviseSecondary(moved, present, launcher([{ name: 'a' }]))).toEqual({
    selections: [present[0].selection],
    warnings: [expect.stringContaining('a migration or a restart of the VM moves it to ns/other')],
  });
});

test("no rewrite changes a guest's link: it only plugs and unplugs those without a device", () => {
  const keys = fc.record(
    {
      ips: fc.constant(['192.0.2.7']),
      defaultRoute: fc.constant([]),
      mac: fc.constantFrom('02:00:00:00:00:01', '02:00:00:00:00:02'),
    },
    { requiredKeys: [] },
  );
  const nic = fc.record({
    before: fc.option(keys),
    after: fc.option(keys),
    isVf: fc.boolean(),
    isKnown: fc.boolean(),
  });
  fc.assert(
    fc.property(fc.array(nic, { maxLength: 5 }), (drawn) => {
      const nics = drawn.map((one, at) => ({ ...one, name: `n${at}` }));
      const present = nics
        .filter(({ before }) => before)
        .map(({ name, before, isVf, isKnown }) =>
          attached(
            entry(name, { ...before, guest: isKnown ? guest(name) : undefined }),
            isVf && { id: name },
          ),
        );
      const asked = nics.filter(({ after }) => after).map(({ name, after }) => entry(name, after));
      const { selections } = reviseSecondary(asked, present, launcher(nics));
      const { changes } = plan(
        selections.map((selection) => ({ selection, network: network(selection.name) })),
        present.map((spec) => ({ spec, addresses: [] })),
      );
      const names = (matches) => new Set(nics.filter(matches).map(({ name }) => podInterfaceOf(name)));
      expect(new Set(changes.flatMap(({ leaving }) => leaving))).toEqual(
        names(({ before, after, isVf }) => before && !after && !isVf),
      );
      expect(new Set(changes.flatMap(({ arriving }) => arriving.map((spec) => spec.interface)))).toEqual(
        names(({ before, after }) => !before && after),
      );
    }),
    { seed: 17 },
  );
});
