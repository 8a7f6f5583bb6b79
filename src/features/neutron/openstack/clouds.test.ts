import { expect, test } from 'vitest';
import { readCloud } from './clouds.ts';
import { refusal } from './errors.ts';

const read = (yaml, name?) => readCloud(new Map([['clouds.yaml', yaml]]), name);
const withAuth = (auth) =>
  `clouds:\n  a:\n    auth:\n      auth_url: https://keystone.example/identity/v3/\n${auth}`;
const withPassword = (password) =>
  withAuth(
    `      username: u\n      project_name: p\n      user_domain_name: Corp\n      password: ${password}\n`,
  );

test('a password keeps its spelling, and domains default as they do in the OpenStack client', () => {
  expect(read(withPassword('0123'))).toMatchObject({
    identityUrl: 'https://keystone.example/identity/v3',
    interface: 'public',
    tls: { rejectUnauthorized: true },
    auth: {
      identity: { password: { user: { name: 'u', password: '0123', domain: { name: 'Corp' } } } },
      scope: { project: { name: 'p', domain: { id: 'default' } } },
    },
  });
});

test('an application credential is sent with no scope', () => {
  const fields =
    '      application_credential_id: i\n      application_credential_secret: s\n      project_id: p\n';
  expect(read(withAuth(fields)).auth).toEqual({
    identity: { methods: ['application_credential'], application_credential: { id: 'i', secret: 's' } },
  });
});

test.each(['"hunter2', '*hunter2', '[hunter2]', '{hunter2: 1}', 'a: hunter2'])(
  'a password mistyped as %s is refused and not repeated',
  (password) => {
    expect(() => read(withPassword(password))).toThrow(
      expect.objectContaining({
        reason: 'InvalidCredentials',
        message: expect.not.stringContaining('hunter2'),
      }),
    );
  },
);

test('a password that Keystone repeats is taken out of its message', () => {
  const body = JSON.stringify({ error: { message: "Invalid input: 'hunter2' is too long." } });
  expect(refusal('Keystone', 400, body, 'hunter2').message).toBe(
    "Keystone answered 400: Invalid input: '***' is too long",
  );
});

test('among several clouds one must be named', () => {
  const yaml = `${withPassword('x')}  b: {}\n`;
  expect(() => read(yaml)).toThrow('it has "a", "b"');
  expect(read(yaml, 'a').secret).toBe('x');
});

test("a CA bundle comes from the Secret, never from the controller's disk", () => {
  expect(() => read(`${withPassword('x')}    cacert: /etc/ssl/certs/ca-certificates.crt\n`)).toThrow(
    'the Secret has no key "ca-certificates.crt"',
  );
});
