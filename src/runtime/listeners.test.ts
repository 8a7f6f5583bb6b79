import { expect, test, vi } from 'vitest';
import { Listeners } from './listeners.ts';
import { silentLog } from './log.ts';

test('a listener that throws is logged, and the later ones still get the event', () => {
  const error = vi.fn();
  const listeners = new Listeners<[string]>({ ...silentLog, error }, 'link change');
  const failure = new Error('broken');
  const later = vi.fn();
  listeners.add(() => {
    throw failure;
  });
  listeners.add(later);

  listeners.emit('eth0');

  expect(later).toHaveBeenCalledExactlyOnceWith('eth0');
  expect(error).toHaveBeenCalledExactlyOnceWith({ err: failure, event: 'link change' }, 'a listener failed');
});
