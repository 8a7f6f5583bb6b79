import type { ControllerOptions } from './duty.ts';

export async function runController(_options: ControllerOptions, _signal: AbortSignal): Promise<void> {}
