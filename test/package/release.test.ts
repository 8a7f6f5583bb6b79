// What a security team checks of a release: its checksums, its SBOM, and what a scanner reads in its image.
import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { repository, scratchFolder, tsx } from '../../lab/build.ts';
import { run } from '../../lab/process.ts';
import { ensureTools, goArch } from '../../lab/setup/programs.ts';
import { NODE_VERSION } from '../../scripts/release/node.ts';
import { VERSION } from '../../src/model/version.ts';

const scratch = scratchFolder('release-test');
const out = join(scratch.path, 'out');
const root = join(scratch.path, 'root');
const json = (...path) => JSON.parse(readFileSync(join(...path), 'utf8'));
let config, sbom;

/** With a /proc, through which the loader finds libraries by a relative path. */
const inImage = (...command) =>
  run([
    'unshare',
    '--pid',
    '--fork',
    '--mount-proc',
    `--root=${root}`,
    '/usr/bin/env',
    '-i',
    ...config.Env,
    ...command,
  ]);

const dpkgQuery = async (...args) =>
  (await run(['dpkg-query', `--admindir=${root}/var/lib/dpkg`, ...args])).trim().split('\n');

const listed = (type) =>
  sbom.components
    .filter(({ purl }) => purl?.startsWith(`pkg:${type}/`))
    .map(({ name, version }) => `${name}@${version}`);

const filesInImage = async () => (await run(['find', root, '-type', 'f'])).trim().split('\n');

beforeAll(async () => {
  await run([...tsx, join(repository, 'scripts/release.ts'), '--arch', goArch, '--out', out]);
  sbom = json(out, `patchbay-${VERSION}.cdx.json`);
  await run(['tar', '-xf', join(out, `patchbay-${VERSION}.oci.tar`), '-C', scratch.path]);
  const blob = ({ digest }) => join(scratch.path, 'blobs', digest.replace(':', '/'));
  const manifest = json(blob(json(scratch.path, 'index.json').manifests[0]));
  ({ config } = json(blob(manifest.config)));
  mkdirSync(root);
  for (const layer of manifest.layers) await run(['tar', '-xf', blob(layer), '-C', root]);
});

afterAll(() => scratch[Symbol.dispose]());

test('every file of a release, the SBOM included, has its checksum listed', async () => {
  const checked = await run(['sha256sum', '-c', 'SHA256SUMS'], { cwd: out });
  const files = readdirSync(out).filter((file) => file !== 'SHA256SUMS');
  expect(checked.trim().split('\n').toSorted()).toEqual(files.map((file) => `${file}: OK`).toSorted());
});

test('the image names its distribution, and its own version and licence', async () => {
  const system = sbom.components.find(({ type }) => type === 'operating-system');
  expect(await inImage('sh', '-c', '. /etc/os-release; echo $ID $VERSION_ID')).toBe(
    `${system.name} ${system.version}\n`,
  );
  expect(config.Labels).toMatchObject({
    'org.opencontainers.image.title': 'Patchbay',
    'org.opencontainers.image.version': VERSION,
    'org.opencontainers.image.licenses': 'Apache-2.0',
    'org.opencontainers.image.created': sbom.metadata.timestamp,
  });
});

test("dpkg's database accounts for every file of the image's system, and each is as Debian shipped it", async () => {
  const packages = await dpkgQuery('--show', '--showformat=${binary:Package}\n');
  const owned = (await dpkgQuery('--listfiles', ...packages)).map((path) => join(root, path));
  const realPaths = new Set(owned.filter(existsSync).map((path) => realpathSync(path)));
  const unowned = (await filesInImage())
    .filter((path) => !realPaths.has(path))
    .map((path) => path.slice(root.length))
    .filter((path) => !/^\/(opt\/patchbay|usr\/local|var\/lib\/dpkg)\//.test(path));
  expect(unowned).toEqual(['/etc/passwd']);
  const sums = packages.map((name) => `var/lib/dpkg/info/${name}.md5sums`);
  expect(await run(['md5sum', '--check', '--strict', ...sums], { cwd: root })).toContain('wireguard-go: OK');
});

test("the SBOM lists the image's Debian packages and the shim's static libraries", async () => {
  const installed = await dpkgQuery('--show', '--showformat=${Package}@${Version}\n');
  expect(listed('deb')).toEqual(expect.arrayContaining(installed));
  expect(listed('deb').filter((one) => !installed.includes(one))).toEqual([
    expect.stringMatching(/^musl-dev@\d/),
    expect.stringMatching(/^libgcc-\d+-dev@\d/),
  ]);
});

test('the SBOM and the image list the same npm packages: those that are shipped, and no build tool', async () => {
  const found = (await filesInImage())
    .filter((path) => path.endsWith('/package.json'))
    .map((path) => json(path))
    .map(({ name, version }) => `${name}@${version}`);
  expect(listed('npm').toSorted()).toEqual(found.toSorted());
  for (const name of ['zod', '@grpc/grpc-js', 'koffi'])
    expect(found).toContain(`${name}@${json(repository, 'node_modules', name, 'package.json').version}`);
  expect(found.filter((one) => /^(esbuild|vitest|typescript)@/.test(one))).toEqual([]);
});

test('the image runs the pinned Node.js, which the SBOM lists', async () => {
  expect(await inImage('node', '--version')).toBe(`v${NODE_VERSION}\n`);
  expect(listed('generic')).toEqual([`node@${NODE_VERSION}`]);
});

test("the image's entry point runs, and koffi loads in it", async () => {
  expect(await inImage(...config.Entrypoint, 'manifests')).toContain('kind: DaemonSet');
  const call =
    "require('/opt/patchbay/node_modules/koffi').load('libc.so.6').func('int getpid()')() === process.pid";
  expect(await inImage('node', '-p', call)).toBe('true\n');
});

/** Prints how a client judges the certificate of a server on ::1. Where there is no ::1, it checks only the name. */
const VERIFY = `
const [key, cert] = process.argv[1].match(/-----BEGIN[^]+?-----END.+/g);
const report = (error) => process.stdout.write(error?.code ?? 'verified', () => process.exit());
const server = tls.createServer({ key, cert });
server.on('error', () => report(tls.checkServerIdentity('::1', new crypto.X509Certificate(cert).toLegacyObject())));
server.listen(0, '::1', () => tls.connect({ host: '::1', port: server.address().port, ca: cert }, report).on('error', report));`;

test.for([
  ['::1', 'verified'],
  ['2001:db8::1', 'ERR_TLS_CERT_ALTNAME_INVALID'],
])("the image's Node.js judges a server on ::1 with a certificate for %s: %s", async ([address, verdict]) => {
  await ensureTools('openssl');
  const request = 'openssl req -x509 -newkey ed25519 -nodes -keyout - -subj /CN=api'.split(' ');
  const pem = await run([...request, '-addext', `subjectAltName=IP:${address}`]);
  expect(await inImage('node', '-e', VERIFY, '--', pem)).toBe(verdict);
});
