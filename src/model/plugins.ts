import type { Attachment, PluginConfig } from './attachment.ts';
import type { Result } from './result.ts';
import type { JsonObject } from './schema.ts';

export interface PluginCall {
  readonly attachment: Attachment;
  readonly plugin: PluginConfig;
  /** Undefined once the namespace is gone. */
  readonly netns: string | undefined;
  readonly prevResult?: Result;
  /**
   * - `served`: the agent answers the plugin's own call for addresses, from the attachment's lease.
   * - `only`: the IPAM plugin is run instead of the plugin, on behalf of a native driver.
   */
  readonly ipam?: 'served' | 'only';
}

/** Executes CNI plugins. A failure is a Fault with the plugin's own words. */
export interface Plugins {
  add(call: PluginCall): Promise<Result>;
  del(call: PluginCall): Promise<void>;
  /** Succeeds at once where the config's version has no CHECK, or disables it. */
  check(call: PluginCall): Promise<void>;
}

/** An attachment's file of the device-info specification. */
export interface DeviceFiles {
  write(attachment: Attachment, info: JsonObject): Promise<void>;
  read(attachment: Attachment): Promise<JsonObject | undefined>;
  remove(attachment: Attachment): Promise<void>;
}
