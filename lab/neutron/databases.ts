import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { attempt, run } from '../process.ts';
import { cached } from '../../scripts/host/cache.ts';
import { ensureDebianPackages } from '../setup/debian.ts';
import { ADMIN_PASSWORD, KEYSTONE_URL, keystoneConfig, mariadbOptions, neutronConfig } from './config.ts';
import { type Daemon, startDaemon } from './daemon.ts';

/** Debian's own, which has its OpenStack packages. */
export const PYTHON = '/usr/bin/python3';

const PACKAGES = [
  'python3-neutron',
  'python3-keystone',
  'python3-pymysql',
  'mariadb-server-core',
  'mariadb-client-core',
];

function sql(folder: string, statement: string): string[] {
  return ['mariadb', '--no-defaults', `--socket=${join(folder, 'mariadb.sock')}`, '-e', statement];
}

export function startMariadb(folder: string, log: string): Promise<Daemon> {
  return startDaemon(['mariadbd', ...mariadbOptions(folder), '--skip-grant-tables'], {
    log,
    ready: async () => (await attempt(sql(folder, 'select 1'))).code === 0,
  });
}

/** A copy's catalog names the Keystone of the lab that prepared the databases. */
export async function pointCatalogHere(folder: string): Promise<void> {
  await run(sql(folder, `update keystone.endpoint set url = '${KEYSTONE_URL}/v3'`));
}

async function prepareKeystone(folder: string): Promise<void> {
  const config = join(folder, 'keystone.conf');
  writeFileSync(config, keystoneConfig(folder, 3600));
  const manage = (...args: string[]) => run(['keystone-manage', '--config-file', config, ...args]);
  await manage('db_sync');
  await manage('fernet_setup', '--keystone-user=root', '--keystone-group=root');
  await manage(
    'bootstrap',
    `--bootstrap-password=${ADMIN_PASSWORD}`,
    '--bootstrap-region-id=RegionOne',
    `--bootstrap-public-url=${KEYSTONE_URL}/v3`,
  );
}

async function prepareNeutron(folder: string): Promise<void> {
  const config = join(folder, 'neutron.conf');
  writeFileSync(config, neutronConfig(folder, 'none', 'none'));
  const manage = 'import sys; from neutron.db.migration.cli import main; sys.exit(main())';
  await run([PYTHON, '-c', manage, '--config-file', config, 'upgrade', 'heads']);
}

async function prepare(folder: string): Promise<void> {
  mkdirSync(join(folder, 'mariadb'), { recursive: true });
  const mariadb = await startMariadb(folder, join(folder, 'mariadb.log'));
  try {
    await run(sql(folder, 'create database keystone; create database neutron'));
    await Promise.all([prepareKeystone(folder), prepareNeutron(folder)]);
  } finally {
    await mariadb.stop('SIGTERM');
  }
}

/** Installs Keystone and Neutron, and gives a folder with their migrated databases, to be copied. */
export async function ensureOpenStack(): Promise<string> {
  await ensureDebianPackages(PACKAGES);
  const versions = await run(['dpkg-query', '-W', ...PACKAGES]);
  return cached('openstack', `${versions}${keystoneConfig('', 0)}${ADMIN_PASSWORD}`, prepare);
}
