import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import * as z from 'zod';
import { hasCode, messageOf } from '../model/fault.ts';
import type { Log } from '../runtime/log.ts';
import { JsonObject, parseOrFault } from '../model/schema.ts';
import type { KubeClient } from '../kube/client.ts';
import { Informer } from '../kube/informer.ts';
import { API_VERSION, Metadata, type Resource } from '../kube/resource.ts';

const PatchbayConfig = z.object({ metadata: Metadata, spec: JsonObject.optional() });
type PatchbayConfig = z.infer<typeof PatchbayConfig>;
export const PATCHBAY_CONFIGS: Resource<PatchbayConfig> = {
  apiVersion: API_VERSION,
  kind: 'PatchbayConfig',
  plural: 'patchbayconfigs',
  schema: PatchbayConfig,
};

const Copy = z.object({ version: z.literal(1), spec: JsonObject });

/** The spec of the PatchbayConfig named `default`. Each capability reads its own fields with its own schema. */
export class Settings {
  readonly #informer: Informer<PatchbayConfig>;
  readonly #listeners: (() => void)[] = [];
  readonly #log: Log;
  #spec: JsonObject | undefined;

  /** `copyFile` keeps the last spec, for a start while the API server is away. */
  constructor(kube: KubeClient, options: { log: Log; signal: AbortSignal; copyFile?: string }) {
    const { log, signal, copyFile } = options;
    this.#log = log;
    if (copyFile) this.#spec = this.#readCopy(copyFile);
    this.#informer = new Informer(kube, PATCHBAY_CONFIGS, {
      log,
      signal,
      fieldSelector: 'metadata.name=default',
    });
    const refresh = (): void => {
      const spec = this.#informer.get({ name: 'default' })?.spec ?? {};
      if (JSON.stringify(spec) === JSON.stringify(this.#spec)) return;
      this.#spec = spec;
      if (copyFile) this.#writeCopy(copyFile, spec);
      for (const listener of this.#listeners) listener();
    };
    this.#informer.onChange(refresh);
    this.#informer.onListed(refresh);
  }

  /** False while neither the API server nor a copy has been read; `read` then gives the defaults. */
  get known(): boolean {
    return this.#spec !== undefined;
  }

  /** True once the API server itself has been read. */
  get loaded(): boolean {
    return this.#informer.loaded;
  }

  whenLoaded(): Promise<void> {
    return this.#informer.whenLoaded();
  }

  /** `schema` describes the whole spec, with only the caller's fields. Throws a Fault that names a bad field. */
  read<T>(schema: z.ZodType<T>): T {
    return parseOrFault(schema, this.#spec ?? {}, 'InvalidConfig', 'PatchbayConfig spec');
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  #readCopy(file: string): JsonObject | undefined {
    try {
      return Copy.parse(JSON.parse(readFileSync(file, 'utf8'))).spec;
    } catch (error) {
      if (!hasCode(error, 'ENOENT'))
        this.#log.warn({ file, cause: messageOf(error) }, 'cannot read the settings');
      return undefined;
    }
  }

  #writeCopy(file: string, spec: JsonObject): void {
    try {
      writeFileSync(`${file}.new`, JSON.stringify({ version: 1, spec }), { mode: 0o600, flush: true });
      renameSync(`${file}.new`, file);
    } catch (error) {
      this.#log.warn({ file, cause: messageOf(error) }, 'cannot keep a copy of the settings');
    }
  }
}
