// What Multus keeps on the node of each attachment that it made, in the format of libcni's cache.
import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import type { NetworkConfig } from '../model/attachment.ts';
import { faultAbout, hasCode } from '../model/fault.ts';
import { parseJson } from '../model/json.ts';
import { parseNetworkConfig } from '../model/network.ts';
import type { Result } from '../model/result.ts';
import { JsonObject, parseOrFault } from '../model/schema.ts';
import { readResult } from './result-versions.ts';

const Entry = z.object({
  kind: z.literal('cniCacheV1'),
  containerId: z.string(),
  config: z.base64(),
  ifName: z.string(),
  networkName: z.string(),
  cniArgs: z.array(z.tuple([z.string(), z.string()])).nullish(),
  capabilityArgs: JsonObject.nullish(),
  result: JsonObject.nullish(),
});

const Named = z.object({ name: z.string().optional() }).optional();
/** What Multus notes of a sandbox as it starts. It has no hot-plugged interface. */
const Delegates = z.array(
  z.object({ Name: z.string(), ifnameRequest: z.string().optional(), Conf: Named, ConfList: Named }),
);

export interface CachedAttachment {
  readonly interface: string;
  /** The NAD that it was made from, where Multus has noted that. */
  readonly nad?: { readonly namespace: string; readonly name: string };
  /** As the plugins got it, with the selection's `cni-args` and device. */
  readonly config: NetworkConfig;
  readonly args: ReadonlyMap<string, string>;
  readonly capabilities: JsonObject;
  readonly result: Result;
}

function readEntry(path: string): CachedAttachment {
  const entry = parseOrFault(Entry, parseJson(readFileSync(path, 'utf8'), 'NotManaged'), 'NotManaged');
  return {
    interface: entry.ifName,
    config: parseNetworkConfig(Buffer.from(entry.config, 'base64').toString(), entry.networkName),
    args: new Map(entry.cniArgs),
    capabilities: entry.capabilityArgs ?? {},
    result: readResult(entry.result ?? {}),
  };
}

function nadOf(entry: CachedAttachment, delegates: z.infer<typeof Delegates>): CachedAttachment['nad'] {
  const delegate = delegates.find(
    ({ ifnameRequest, Conf, ConfList }, at) =>
      (ifnameRequest || `net${at}`) === entry.interface &&
      [Conf?.name, ConfList?.name].includes(entry.config.name),
  );
  const [namespace, name] = delegate?.Name.split('/') ?? [];
  return namespace && name ? { namespace, name } : undefined;
}

export class MultusCache {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** Whether Multus has a sandbox on this node. */
  get inUse(): boolean {
    return this.#resultsOf().length > 0;
  }

  /** The attachments that succeeded, hot-plugged ones too. Throws if one cannot be read. */
  read(sandboxId: string): CachedAttachment[] {
    const delegates = this.#delegatesOf(sandboxId);
    return this.#resultsOf(sandboxId).flatMap((path) => {
      try {
        const entry = readEntry(path);
        return { ...entry, nad: nadOf(entry, delegates) };
      } catch (error) {
        if (hasCode(error, 'ENOENT')) return [];
        throw faultAbout(`Multus's ${path}`, error);
      }
    });
  }

  /** For a sandbox that is torn down. Until then the files stay, for a return to Multus. */
  forget(sandboxId: string): void {
    for (const path of [...this.#resultsOf(sandboxId), join(this.#folder, sandboxId)])
      rmSync(path, { force: true });
  }

  #delegatesOf(sandboxId: string): z.infer<typeof Delegates> {
    const file = join(this.#folder, sandboxId);
    try {
      return existsSync(file) ? Delegates.parse(JSON.parse(readFileSync(file, 'utf8'))) : [];
    } catch (error) {
      // The NADs' configs then tell which is which.
      if (error instanceof SyntaxError || error instanceof z.ZodError) return [];
      throw error;
    }
  }

  #resultsOf(sandboxId?: string): string[] {
    const results = join(this.#folder, 'results');
    const names = existsSync(results) ? readdirSync(results) : [];
    return names
      .filter((name) => sandboxId === undefined || name.includes(`-${sandboxId}-`))
      .map((name) => join(results, name));
  }
}
