// The image's Debian packages, and the dpkg database from which scanners learn of them.
import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Architecture } from '../host/architecture.ts';
import { cached } from '../host/cache.ts';
import { attempt, run } from '../host/process.ts';
import { type Component, purl } from './sbom.ts';

/** base-files has os-release. */
const PACKAGES = ['base-files', 'busybox-static', 'libc6', 'libgcc-s1', 'libstdc++6', 'wireguard-go'];
/** Linked into the shim, and not installed in the image. */
const MUSL = 'musl-dev';
const DOWNLOADS = [...PACKAGES, MUSL];

/** With package lists of its own, so that the machine's stay as they are. */
function downloadPackages(architecture: Architecture): Promise<string> {
  const today = new Date().toISOString().slice(0, 10);
  return cached(`debian/${architecture}`, `${DOWNLOADS.join(' ')} ${today}`, async (folder) => {
    console.error(`Downloading with apt-get for ${architecture}: ${DOWNLOADS.join(' ')}`);
    mkdirSync(join(folder, 'lists/partial'), { recursive: true });
    const settings = {
      'Dir::State': folder,
      'Dir::State::status': '/dev/null',
      'Dir::Cache': folder,
      'APT::Architecture': architecture,
      'APT::Architectures': architecture,
    };
    const apt = ['apt-get', '-qq', ...Object.entries(settings).flatMap((pair) => ['-o', pair.join('=')])];
    await run([...apt, 'update']);
    await run([...apt, 'download', ...DOWNLOADS], { cwd: folder });
  });
}

function debIn(folder: string, name: string): string {
  return join(folder, readdirSync(folder).find((file) => file.startsWith(`${name}_`)) ?? `${name}.deb`);
}

/** A field of a package's control entry or, with `=`, of os-release. */
function field(text: string, name: string, separator = ': '): string {
  const line = text.split('\n').find((one) => one.startsWith(name + separator));
  return line?.slice(name.length + separator.length).replaceAll('"', '') ?? '';
}

function systemIn(root: string): Component {
  const osRelease = readFileSync(join(root, 'usr/lib/os-release'), 'utf8');
  return {
    type: 'operating-system',
    name: field(osRelease, 'ID', '='),
    version: field(osRelease, 'VERSION_ID', '='),
  };
}

function componentOf(control: string, system: Component): Component {
  const name = field(control, 'Package');
  const version = field(control, 'Version');
  // Advisories name the source package. Grype takes it from the purl, and Trivy from a property.
  const [source = name, sourceVersion] = field(control, 'Source').match(/[^ ()]+/g) ?? [];
  return {
    type: 'library',
    name,
    version,
    purl: purl(`deb/${system.name}`, name, version, {
      arch: field(control, 'Architecture'),
      distro: `${system.name}-${system.version}`,
      upstream: sourceVersion ? `${source}@${sourceVersion}` : source,
    }),
    properties: [{ name: 'aquasecurity:trivy:SrcName', value: source }],
  };
}

const piped = (script: string, ...args: string[]) =>
  run(['bash', '-o', 'pipefail', '-c', script, 'bash', ...args]);

/** Unpacks a package without running its scripts, lists its files as dpkg does, and returns its status entry. */
async function unpack(deb: string, root: string): Promise<string> {
  const extract = 'tar -xv --keep-directory-symlink --exclude=gconv --exclude=man -C "$2"';
  const listing = await piped(`dpkg-deb --fsys-tarfile "$1" | ${extract}`, deb, root);
  const paths = listing
    .trimEnd()
    .split('\n')
    .map((path) => path.replace(/^\.|\/$/g, '') || '/.');
  const sums = await piped('dpkg-deb --info "$1" md5sums', deb);
  const unpackedSums = sums.split('\n').filter((line) => paths.includes(line.replace(/^\w+ +/, '/')));

  const control = await run(['dpkg-deb', '--field', deb]);
  const suffix = field(control, 'Multi-Arch') === 'same' ? `:${field(control, 'Architecture')}` : '';
  const info = join(root, 'var/lib/dpkg/info', field(control, 'Package') + suffix);
  writeFileSync(`${info}.list`, `${paths.join('\n')}\n`);
  writeFileSync(`${info}.md5sums`, `${unpackedSums.join('\n')}\n`);
  return control.replace('\n', '\nStatus: install ok installed\n');
}

/** Puts the packages in `root`, at the versions that this machine's apt sources have today. */
export async function addDebianPackages(root: string, architecture: Architecture): Promise<Component[]> {
  const folder = await downloadPackages(architecture);
  const database = join(root, 'var/lib/dpkg');
  mkdirSync(join(database, 'info'), { recursive: true });
  // Format 1 has the architecture in the file names of Multi-Arch packages.
  writeFileSync(join(database, 'info/format'), '1\n');
  const entries: string[] = [];
  for (const name of PACKAGES) entries.push(await unpack(debIn(folder, name), root));
  writeFileSync(join(database, 'status'), entries.map((entry) => `${entry}\n`).join(''));
  const system = systemIn(root);
  return [system, ...entries.map((entry) => componentOf(entry, system))];
}

const inShim = (archive: string): string => `${archive}, linked statically into the CNI shim`;

/** Puts musl's headers, archives and licence in `root`. */
export async function unpackMusl(root: string, architecture: Architecture): Promise<Component> {
  const deb = debIn(await downloadPackages(architecture), MUSL);
  await run(['dpkg-deb', '--extract', deb, root]);
  const control = await run(['dpkg-deb', '--field', deb]);
  return { ...componentOf(control, systemIn('/')), description: inShim('libc.a') };
}

/** This machine's package with the code that `compiler` adds to a static program, if it is GCC. */
export async function compilerRuntime(compiler: string): Promise<Component[]> {
  const archive = 'libgcc.a';
  const path = (await run([compiler, `-print-file-name=${archive}`])).trim();
  if (!existsSync(path)) return [];
  const description = inShim(archive);
  const owner = await attempt(['dpkg-query', '--search', realpathSync(path)]);
  if (owner.code !== 0) {
    console.error(`The SBOM has no version for ${path}, which belongs to no Debian package.`);
    return [{ type: 'library', name: archive, description }];
  }
  const control = await run(['dpkg-query', '--status', owner.stdout.slice(0, owner.stdout.indexOf(': '))]);
  return [{ ...componentOf(control, systemIn('/')), description }];
}
