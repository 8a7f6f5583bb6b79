import type { Command } from 'commander';
import { asFault, Fault } from '../../model/fault.ts';

/** Read from the arguments, since a bad one stops the parser before it has seen the rest. */
const asksForJson = (): boolean => /\0(-o\0?|--output[\0=])json(\0|$)/.test(process.argv.join('\0'));

function printFailure(error: unknown): void {
  const { reason, message } = asFault(error);
  if (asksForJson()) process.stdout.write(`${JSON.stringify({ reason, message })}\n`);
}

/** With `-o json`, a failure of this command is also `{"reason", "message"}` on standard output. */
export function actionWithFailureAsData(command: Command, action: () => Promise<void>): void {
  command.configureOutput({
    outputError(text, write) {
      printFailure(new Fault('InvalidArgument', text.replace(/^error: /, '').trim()));
      write(text);
    },
  });
  command.action(() =>
    action().catch((error: unknown) => {
      printFailure(error);
      throw error;
    }),
  );
}
