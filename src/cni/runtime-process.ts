// Plugins must run as the container runtime would run them. k3s puts its own iptables on the PATH, and OpenShift
// can keep CRI-O, with its Pods' network namespaces, in a mount namespace of its own.
import { readFileSync, readlinkSync } from 'node:fs';
import * as z from 'zod';
import { same } from '../model/equality.ts';
import { replaceFile } from '../runtime/files.ts';

const USUAL_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

/** `caller` is a process's ID and start time, as `ID:TICKS`. */
const Known = z.object({ version: z.literal(1), path: z.string().optional(), caller: z.string().optional() });

/** The ID alone could be a container's by now, whose files would then be executed as plugins. */
function mountNamespaceOf(caller: string): string | undefined {
  const [, pid, started] = /^(\d+):(\d+)$/.exec(caller) ?? [];
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
    const isSame = stat.slice(stat.lastIndexOf(')')).split(' ')[20] === started;
    return isSame && readlinkSync(`/proc/${pid}/ns/mnt`) ? `/proc/${pid}/ns/mnt` : undefined;
  } catch {
    return undefined;
  }
}

/** The runtime as of its latest call. `file` keeps that for the next agent, which may hot-plug before any call. */
export class RuntimeProcess {
  readonly #file: string;
  readonly #initPid: number;
  #known: z.infer<typeof Known>;

  constructor(file: string, initPid = 1) {
    this.#initPid = initPid;
    this.#file = file;
    try {
      this.#known = Known.parse(JSON.parse(readFileSync(file, 'utf8')));
    } catch {
      this.#known = { version: 1 };
    }
  }

  note({ path = this.#known.path, caller = this.#known.caller }: { path?: string; caller?: string }): void {
    const known = { version: 1, path, caller } as const;
    if (same(known, this.#known)) return;
    this.#known = known;
    try {
      replaceFile(this.#file, JSON.stringify(known), { flush: false });
    } catch {
      // On a full /run the next agent learns it from the next call.
    }
  }

  /** With no runtime known, those of the init process. The namespace is absent where it is the agent's own. */
  environment(): { path: string; mountNamespace?: string } {
    const { path = USUAL_PATH, caller } = this.#known;
    const namespace = (caller && mountNamespaceOf(caller)) || `/proc/${this.#initPid}/ns/mnt`;
    const isOwn = readlinkSync(namespace) === readlinkSync('/proc/self/ns/mnt');
    return { path, mountNamespace: isOwn ? undefined : namespace };
  }
}
