import { expect, test } from 'vitest';
import { antreaSource } from './addresses.ts';

const pool = (ipRanges, subnetInfo) => ({ spec: { ipRanges, subnetInfo } });
const POOLS = {
  blue: pool([{ cidr: '192.0.2.64/27' }, { start: '192.0.2.10', end: '192.0.2.29' }], {
    gateway: '192.0.2.1',
    prefixLength: 24,
    vlan: 30,
  }),
  six: pool([{ cidr: '2001:db8::100/120' }], { gateway: '2001:db8::1', prefixLength: 64 }),
};

async function refusalOf(ipam) {
  const source = antreaSource(
    undefined,
    async (name) => POOLS[name] ?? Promise.reject(new Error('forbidden')),
  );
  const { message } = await source.claim({ ipam: { type: 'antrea', ...ipam } }, []).catch((error) => error);
  return { message, block: JSON.parse(/"ipam": (\{.*\})/.exec(message)[1]) };
}

test("ippools is answered with a range of exactly the pool's addresses, its routes and its VLAN", async () => {
  const routes = [{ dst: '198.51.100.0/24' }];
  const { message, block } = await refusalOf({ ippools: ['blue'], routes });
  expect(block).toEqual({
    type: 'whereabouts',
    range: '192.0.2.0/24',
    range_start: '192.0.2.10',
    range_end: '192.0.2.95',
    exclude: ['192.0.2.30/31', '192.0.2.32/27'],
    gateway: '192.0.2.1',
    routes,
  });
  expect(message).toContain('set "vlan": 30');
});

test('several pools become ipRanges, which also gives one address from each', async () => {
  const { block } = await refusalOf({ ippools: ['blue', 'six'] });
  expect(block.ipRanges.map(({ range }) => range)).toEqual(['192.0.2.0/24', '2001:db8::/64']);
});

test('a pool that cannot be read, or no cluster at all, still shows the form of the block', async () => {
  expect((await refusalOf({ ippools: ['gone'] })).block.range).toBe('<subnet>/<prefixLength>');
  const job = { ipam: { type: 'antrea', ippools: ['blue'] } };
  expect(() => antreaSource(undefined).validate(job)).toThrow('"type":"whereabouts","range":"<subnet>');
});
