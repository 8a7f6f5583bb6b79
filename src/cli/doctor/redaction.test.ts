import { expect, test } from 'vitest';
import { Redactor } from './redaction.ts';

test.for([
  'password: hunter2',
  '"hunter2"',
  '{"type": "x", "token": "hunter2"',
  '{"args": {"name": "hunter2"}}',
])('the config %s gives nothing away', (config) => {
  expect(JSON.stringify(new Redactor().config(config))).not.toContain('hunter2');
});

test('text loses what a config may keep secret, and keeps what is harmless', () => {
  const redactor = new Redactor();
  redactor.config('{"type": "macvlan", "token": "hunter2", "ipam": {"log_level": "debug"}}');
  expect(redactor.scrubber()('debug: macvlan refused hunter2')).toBe('debug: macvlan refused <redacted>');
  expect(redactor.annotation('shop/blue@net1')).toBe('shop/blue@net1');
});

test('a bundle keeps what Patchbay reads of a config, and loses the rest wherever it is quoted', () => {
  const redactor = new Redactor();
  const config = {
    type: 'macvlan',
    master: 'eth1',
    auth: { name: 'hunter"2' },
    ipam: { type: 'x', pin: 1234 },
  };
  expect(redactor.config(JSON.stringify(config))).toEqual({
    ...config,
    auth: { name: '<redacted>' },
    ipam: { type: 'x', pin: '<redacted>' },
  });
  expect(redactor.config('{"password": "broken-one",,')).not.toContain('broken-one');
  expect(redactor.scrubber()('eth1 hunter\\"2 broken-one https://me:pw@host/')).toBe(
    'eth1 <redacted> <redacted> https://<redacted>@host/',
  );
});
