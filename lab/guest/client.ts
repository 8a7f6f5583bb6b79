// The machine's end of the exec protocol.
import { randomUUID } from 'node:crypto';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { decode, encode, type Reply } from './protocol.ts';

export interface GuestProcess {
  /** Its exit status. Rejects if the guest goes first. */
  readonly exited: Promise<number>;
  kill(signal: NodeJS.Signals): void;
}

/** Starts a command through the relay's `socket`. Its program is named as in the guest's /usr/bin. */
export function startInGuest(
  socket: string,
  command: readonly string[],
  stdin: string,
  onOutput: (output: Reply) => void,
): GuestProcess {
  const id = randomUUID();
  const relay = connect(socket);
  relay.write(encode({ id, command, stdin }));
  const exited = new Promise<number>((resolve, reject) => {
    const gone = (cause?: Error) => reject(new Error('the guest is gone', { cause }));
    createInterface(relay)
      .on('error', gone)
      .on('close', gone)
      .on('line', (line) => {
        const reply = decode<Reply>(line);
        if (reply.code === undefined) onOutput(reply);
        else resolve(reply.code);
      });
  }).finally(() => relay.destroy());
  return { exited, kill: (signal) => void relay.write(encode({ id, signal })) };
}
