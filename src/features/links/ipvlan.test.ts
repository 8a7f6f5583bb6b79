import { expect, test } from 'vitest';
import { ipvlan } from './ipvlan.ts';

const ipam = { type: 'static' };

test.for([
  [0, { type: 'ipvlan' }, true],
  [1, { type: 'ipvlan', master: 'eth1', ipam }, true],
  [1, { type: 'ipvlan', ipam }, false],
  [1, { type: 'ipvlan', master: 'eth1' }, false],
])(
  'as member %i, %j is native: %s, since only the real plugin reads the result before it',
  async ([member, plugin, native]) => {
    expect((await ipvlan.create({})).accepts(plugin, member)).toBe(native);
  },
);
