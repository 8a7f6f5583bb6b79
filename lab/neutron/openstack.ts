import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import * as z from 'zod';
import * as config from './config.ts';
import { type Daemon, startDaemon } from './daemon.ts';
import { ensureOpenStack, pointCatalogHere, PYTHON, startMariadb } from './databases.ts';
import { NicView } from './nic.ts';

const script = (path: string): string => fileURLToPath(new URL(path, import.meta.url));
const PF = 'pf0';
const Agents = z.object({
  agents: z.array(z.object({ configurations: z.record(z.string(), z.unknown()) })),
});

export interface OpenStackOptions {
  /** The SR-IOV agent's host. It maps `physnet1` to one PF. */
  readonly host: string;
  /** That PF's VFs, by index. */
  readonly vfs: readonly string[];
  readonly logs: string;
  readonly agent?: AgentKind;
}

/** Neutron's own command, or the one in deploy/neutron. */
export type AgentKind = 'stock' | 'fixed';

export function passwordAuth(user: string, password: string, project: string): object {
  const domain = { id: 'default' };
  return {
    identity: { methods: ['password'], password: { user: { name: user, password, domain } } },
    scope: { project: { name: project, domain } },
  };
}

export async function issueToken(auth: object): Promise<string> {
  const reply = await fetch(`${config.KEYSTONE_URL}/v3/auth/tokens`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ auth }),
  });
  const body = await reply.text();
  if (!reply.ok) throw new Error(`Keystone answered ${reply.status}: ${body}`);
  return reply.headers.get('x-subject-token') ?? '';
}

/** Real Keystone, Neutron and SR-IOV agent on loopback, with empty databases. The caller holds the lab's lock. */
export class OpenStack implements AsyncDisposable {
  readonly nic: NicView;
  readonly #options: OpenStackOptions;
  readonly #folder = mkdtempSync(join(tmpdir(), 'patchbay-openstack-'));
  readonly #daemons = new Map<string, Daemon>();
  #token = '';
  #agent: AgentKind | undefined;

  private constructor(options: OpenStackOptions) {
    this.#options = options;
    this.nic = new NicView(join(this.#folder, 'view'), PF, options.vfs);
  }

  static async start(options: OpenStackOptions): Promise<OpenStack> {
    const prepared = await ensureOpenStack();
    mkdirSync(options.logs, { recursive: true });
    const cloud = new OpenStack(options);
    const folder = cloud.#folder;
    try {
      cpSync(prepared, folder, { recursive: true });
      cloud.#daemons.set('mariadb', await startMariadb(folder, join(options.logs, 'mariadb.log')));
      await pointCatalogHere(folder);
      const keystone = cloud.restartKeystone().then(async () => {
        cloud.#token = await issueToken(passwordAuth('admin', config.ADMIN_PASSWORD, 'admin'));
      });
      await Promise.all([keystone, cloud.runAgent(options.agent ?? 'stock')]);
    } catch (error) {
      await cloud[Symbol.asyncDispose]();
      throw error;
    }
    return cloud;
  }

  async restartKeystone(tokenSeconds = 3600): Promise<void> {
    writeFileSync(join(this.#folder, 'keystone.conf'), config.keystoneConfig(this.#folder, tokenSeconds));
    const command = [script('serve_keystone.py'), config.ADDRESS, String(config.KEYSTONE_PORT)];
    await this.#restart('keystone', command, async () => (await fetch(`${config.KEYSTONE_URL}/v3`)).ok);
  }

  /** Restarts Neutron unless it has this kind of agent, and returns once that has reported its state. */
  async runAgent(agent: AgentKind): Promise<void> {
    if (agent === this.#agent) return;
    this.#agent = agent;
    const file = join(this.#folder, 'neutron.conf');
    writeFileSync(file, config.neutronConfig(this.#folder, this.#options.host, PF));
    const fix = agent === 'fixed' ? [script('../../deploy/neutron/patchbay_sriov_agent.py')] : [];
    const command = [script('serve_neutron.py'), file, join(this.#folder, 'view'), ...fix];
    await this.#restart('neutron', command, async () => {
      const { agents } = Agents.parse(await this.neutron('GET', 'agents?binary=neutron-sriov-nic-agent'));
      return agents.some(
        ({ configurations }) => 'patchbay_sees_pod_vfs' in configurations === fix.length > 0,
      );
    });
  }

  /** As the cloud's administrator, unless a token is given. */
  keystone(method: string, path: string, body?: object, token = this.#token): Promise<unknown> {
    return this.#call(method, `${config.KEYSTONE_URL}/v3/${path}`, body, token);
  }

  /** As the cloud's administrator. */
  neutron(method: string, path: string, body?: object): Promise<unknown> {
    return this.#call(method, `${config.NEUTRON_URL}/v2.0/${path}`, body, this.#token);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const daemon of this.#daemons.values()) await daemon.stop();
    rmSync(this.#folder, { recursive: true, force: true });
  }

  async #restart(name: string, command: string[], ready: () => Promise<boolean>): Promise<void> {
    await this.#daemons.get(name)?.stop();
    const log = join(this.#options.logs, `${name}.log`);
    const env = { OS_KEYSTONE_CONFIG_DIR: this.#folder };
    this.#daemons.set(name, await startDaemon([PYTHON, ...command], { log, ready, env }));
  }

  async #call(method: string, url: string, body: object | undefined, token: string): Promise<unknown> {
    const headers = { 'content-type': 'application/json', 'x-auth-token': token, connection: 'close' };
    const reply = await fetch(url, { method, headers, body: body ? JSON.stringify(body) : null });
    const text = await reply.text();
    if (!reply.ok) throw new Error(`${method} ${url} answered ${reply.status}: ${text}`);
    return text ? JSON.parse(text) : undefined;
  }
}
