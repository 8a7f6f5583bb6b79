import { rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Settings } from '../kinds/patchbay-config.ts';
import { messageOf } from '../model/fault.ts';
import { replaceFile } from '../runtime/files.ts';
import type { Log } from '../runtime/log.ts';
import { PodSettings } from './settings.ts';

/**
 * Tells the shim which Pods must wait for the agent though they ask for nothing; shim.c has the format. It is not in
 * the CNI config, since containerd holds every new Pod back while it reloads that.
 */
export function keepDefaultNetworksFile(stateDir: string, settings: Settings, log: Log): void {
  const file = join(stateDir, 'default-networks');
  const write = (): void => {
    try {
      const { defaultNetworks, systemNamespaces } = settings.read(PodSettings);
      const exempt = systemNamespaces.filter((name) => /^[a-z0-9-]+$/.test(name));
      if (defaultNetworks.length === 0) rmSync(file, { force: true });
      else replaceFile(file, ['patchbay/1', ...exempt, ''].join('\n'));
    } catch (error) {
      log.error(
        { file, cause: messageOf(error) },
        'cannot tell the shim of the default networks; will retry',
      );
      setTimeout(write, 10_000).unref();
    }
  };
  settings.onChange(write);
  if (settings.known) write();
}
