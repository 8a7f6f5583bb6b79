import { expect, test } from 'vitest';
import { withoutAddresses } from './addressing.ts';

const ips = [
  { address: '192.0.2.5/24', gateway: '192.0.2.1' },
  { address: '198.51.100.5/24' },
  { address: '2001:db8::5/64' },
];
const routes = [
  { dst: '10.0.0.0/8' },
  { dst: '10.1.0.0/16', gw: '192.0.2.9' },
  { dst: '10.2.0.0/16', gw: '198.51.100.9' },
  { dst: '::/0', gw: 'fe80::1' },
];

test.for([
  [['192.0.2.5/24'], ['10.2.0.0/16', '::/0']],
  [['198.51.100.5/24'], ['10.0.0.0/8', '10.1.0.0/16', '::/0']],
  [['2001:db8::5/64'], ['10.0.0.0/8', '10.1.0.0/16', '10.2.0.0/16']],
  [['192.0.2.5/24', '198.51.100.5/24'], ['::/0']],
])('losing %j leaves the routes to %j', ([lost, kept]) => {
  expect(withoutAddresses({ ips, routes }, lost).routes.map(({ dst }) => dst)).toEqual(kept);
});
