// Loaded into the agent by the full-node benchmark. SIGUSR2 starts a measurement; the next one ends it.
export const LOOP_REPORT = '/run/loop.json';

/**
 * A turn of the event loop lasts for its own work and for as long as the thread waits for a core, which on a
 * machine that is starting a hundred plugins can be the greater part. The scheduler counts the second.
 */
export const LOOP_PROBE = `
const { readFileSync, writeFileSync } = require('node:fs');
const waited = () => Number(readFileSync('/proc/thread-self/schedstat', 'latin1').split(' ')[1]) / 1e6;
let timer, last, longest;
function tick() {
  const next = { at: performance.now(), waited: waited() };
  const turn = next.at - last.at;
  longest = { turn: Math.max(longest.turn, turn), own: Math.max(longest.own, turn - (next.waited - last.waited)) };
  last = next;
}
process.on('SIGUSR2', () => {
  if (timer) {
    timer = clearInterval(timer);
    return writeFileSync('${LOOP_REPORT}', JSON.stringify(longest));
  }
  [last, longest] = [{ at: performance.now(), waited: waited() }, { turn: 0, own: 0 }];
  timer = setInterval(tick, 2);
});`;
