import { expect, test } from 'vitest';
import { withWhereaboutsDefaults } from './whereabouts-defaults.ts';

test("a network's Pods share one ipam block, until the defaults change", () => {
  const config = { plugins: [{ type: 'macvlan', ipam: { type: 'whereabouts', range: '192.0.2.0/24' } }] };
  const blockWith = (gateway) => withWhereaboutsDefaults(config, { gateway }).plugins[0].ipam;
  expect(blockWith('192.0.2.1')).toBe(blockWith('192.0.2.1'));
  expect(blockWith('192.0.2.2').gateway).toBe('192.0.2.2');
});
