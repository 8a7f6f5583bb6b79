import { existsSync } from 'node:fs';
import { defineConfig } from 'vitest/config';

const seconds = 1000;

/** A suite against real components. Its files share one lab, so they run one after another. */
function suite(name: string, patience: number) {
  const setup = `test/${name}/setup.ts`;
  return {
    test: {
      name,
      include: [`test/${name}/**/*.test.ts`],
      globalSetup: existsSync(new URL(setup, import.meta.url)) ? [setup] : [],
      fileParallelism: false,
      testTimeout: 6 * patience,
      hookTimeout: 6 * patience,
      expect: { poll: { timeout: patience, interval: 50 } },
    },
  };
}

export default defineConfig({
  test: {
    teardownTimeout: 60 * seconds,
    projects: [
      { test: { name: 'unit', include: ['src/**/*.test.ts'], testTimeout: 30 * seconds } },
      suite('kernel', 10 * seconds),
      suite('api', 20 * seconds),
      suite('cluster', 30 * seconds),
      suite('devices', 60 * seconds),
      suite('neutron', 60 * seconds),
      suite('package', 60 * seconds),
    ],
  },
});
