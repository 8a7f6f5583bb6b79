import { expect, onTestFinished, test, vi } from 'vitest';
import { followMigrationSwitch } from './controllers.ts';

test('invalid settings are logged and not thrown, and the next valid ones apply', () => {
  const running = new AbortController();
  onTestFinished(() => running.abort());
  const log = { info: vi.fn(), warn: vi.fn() };
  const informer = { onChange() {}, list: () => [] };
  const leader = { log, signal: running.signal, nodes: informer, networks: informer, reporters: informer };
  let liveMigration = { annotationKey: 'not a key' };
  const config = { read: (schema) => schema.parse({ liveMigration }), onChange: vi.fn() };

  followMigrationSwitch(leader, config);
  expect(log.warn).toHaveBeenCalledWith(
    { cause: expect.stringContaining('annotationKey') },
    expect.any(String),
  );

  liveMigration = { enabled: false };
  const [listener] = config.onChange.mock.lastCall;
  listener();
  expect(log.info).toHaveBeenCalledWith({}, 'live migration is switched off');
});
