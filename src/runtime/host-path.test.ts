import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { findOnHost } from './host-path.ts';

let root;
beforeEach(() => {
  root = mkdtempSync(join(tmpdir(), 'host-'));
  mkdirSync(join(root, 'real'));
  writeFileSync(join(root, 'real/db.sock'), '');
});
afterEach(() => rmSync(root, { recursive: true }));

test("a path that only the node has is found through the node's absolute links", () => {
  symlinkSync('/real', join(root, 'linked'));
  expect(findOnHost('/linked/db.sock', root)).toBe(join(root, 'real/db.sock'));
});

test('a path that this process sees is used as it is', () => {
  const path = join(root, 'real');
  mkdirSync(join(root, path), { recursive: true });
  expect(findOnHost(path, root)).toBe(path);
});

test.for(['/real/none', '/real/db.sock/below', '/loop', 'real/db.sock'])(
  '%s leads nowhere, and is unchanged',
  (path) => {
    symlinkSync('/loop', join(root, 'loop'));
    expect(findOnHost(path, root)).toBe(path);
  },
);
