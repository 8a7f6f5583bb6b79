import type { DriverDefinition } from '../../feature.ts';
import { bridgeConfig, validateBridge } from './config.ts';

export const bridge: DriverDefinition = {
  name: bridgeConfig.name,
  keys: bridgeConfig.keys,
  check: ({ plugin }) => validateBridge(plugin),
  create: async ({ host }) => (await import('./driver.ts')).bridgeDriver(host),
};
