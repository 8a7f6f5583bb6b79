import type { NodeContext } from '../context.ts';
import type { NodeHalf } from '../feature.ts';
import { bridgeGuard } from './bridge/guard.ts';

export function open({ host }: NodeContext): NodeHalf {
  return { guard: bridgeGuard(host) };
}
