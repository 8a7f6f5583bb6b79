// Ends the lab that `npm run demo -- --keep` left running, and removes what is left of any other.
import { existsSync } from 'node:fs';
import { signalIfThere, startTimeOf } from '../lab/cluster/daemon.ts';
import { supervisor } from '../lab/cluster/supervisor.ts';
import { KEPT_MARK, stateFolder } from '../lab/cluster/layout.ts';
import { tearDown } from '../lab/cluster/teardown.ts';
import { lockLab } from '../lab/lock.ts';
import { isRoot, until } from '../lab/process.ts';

async function down(): Promise<string> {
  if (!existsSync(stateFolder)) return 'No lab is running.';
  if (!isRoot()) throw new Error('Ending the lab needs root.');
  const { pid } = supervisor;
  if (pid && !existsSync(KEPT_MARK))
    return 'The running lab is in use, and ends with the command that started it.';
  if (pid) {
    signalIfThere(pid, 'SIGTERM');
    await until('the lab to end', () => !startTimeOf(pid));
  } else {
    using _lock = await lockLab();
    await tearDown();
  }
  return 'The lab is down.';
}

console.log(await down());
