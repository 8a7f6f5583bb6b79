// Usage: test.ts, for every check and suite; test.ts SUITE [VITEST ARGS], for one suite.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { repository, scratchFolder } from '../lab/build.ts';
import { isRoot } from '../lab/process.ts';
import { readReport } from './test-report.ts';

const CHECKS = {
  format: ['oxfmt', '--check'],
  lint: ['oxlint', '--type-aware'],
  types: ['tsc'],
  imports: ['depcruise', 'src'],
};
const SUITES = ['unit', 'kernel', 'api', 'cluster', 'package', 'neutron', 'devices'];
/** Run only when named: `upgrade` needs the repository's history. */
const OPTIONAL_SUITES = ['upgrade'];

const inCi = !['', 'false', '0'].includes(process.env['CI'] ?? '');

interface Tally {
  readonly passed: number;
  readonly failed: number;
  readonly skipped: number;
  readonly note?: string;
  readonly failures?: readonly string[];
}
const NONE: Tally = { passed: 0, failed: 0, skipped: 0 };

function succeeds([tool = '', ...args]: string[]): boolean {
  const program = join(repository, 'node_modules/.bin', tool);
  const { status, signal } = spawnSync(program, args, { cwd: repository, stdio: 'inherit' });
  if (signal === 'SIGINT' || status === 130) process.exit(130);
  return status === 0;
}

function hasTests(suite: string): boolean {
  const folder = join(repository, suite === 'unit' ? 'src' : `test/${suite}`);
  const files = existsSync(folder) ? readdirSync(folder, { recursive: true, encoding: 'utf8' }) : [];
  return files.some((file) => file.endsWith('.test.ts'));
}

function check(command: string[]): Tally {
  return succeeds(command)
    ? { ...NONE, note: 'clean' }
    : { ...NONE, failed: 1, note: 'see its output above' };
}

function runSuite(suite: string, args: string[], required: boolean): Tally {
  if (suite !== 'unit' && !isRoot())
    return { ...NONE, failed: Number(required), note: 'left out: it needs root' };
  using scratch = scratchFolder('report');
  const file = join(scratch.path, 'report.json');
  const reporters = ['--reporter=default', '--reporter=json', `--outputFile.json=${file}`];
  const ok = succeeds(['vitest', 'run', '--project', suite, ...reporters, ...args]);
  const report = readReport(file);
  const { failed, skipped } = report;
  if (!ok && failed === 0) return { ...report, failed: 1, note: 'failed outside its tests' };
  // A filter on the command line skips tests on purpose.
  if (inCi && skipped > 0 && args.length === 0) {
    return { ...report, failed: failed + skipped, skipped: 0, note: `${skipped} skipped, which fails in CI` };
  }
  return report;
}

const counts = ({ passed, failed, skipped }: Tally) =>
  `${passed} passed, ${failed} failed${skipped ? `, ${skipped} skipped` : ''}`;

function stepsFor([suite, ...args]: string[]): [string, () => Tally][] {
  if (suite === undefined) {
    return [
      ...Object.entries(CHECKS).map(([name, command]): [string, () => Tally] => [name, () => check(command)]),
      ...SUITES.filter(hasTests).map((name): [string, () => Tally] => [name, () => runSuite(name, [], inCi)]),
    ];
  }
  const known = [...SUITES, ...OPTIONAL_SUITES];
  if (known.includes(suite)) return [[suite, () => runSuite(suite, args, true)]];
  console.error(
    `There is no suite "${suite}". Use npm test, or npm run test:SUITE -- FILE with one of ${known.join(', ')}.`,
  );
  return process.exit(2);
}

const results = stepsFor(process.argv.slice(2)).map(([name, step]) => {
  console.log(`\n== ${name}`);
  const start = performance.now();
  return { name, ...step(), seconds: (performance.now() - start) / 1000 };
});

// Said again at the end, which is all that some readers of a long log get to see.
for (const failure of results.flatMap(({ failures = [] }) => failures)) console.log(`\nFAILED ${failure}`);
console.log();
for (const result of results) {
  const { name, seconds, passed, failed, note } = result;
  const outcome = [failed > 0 && 'FAILED', (passed > 0 || !note) && counts(result), note].filter(Boolean);
  console.log(`${name.padEnd(8)} ${seconds.toFixed(1).padStart(7)} s  ${outcome.join('; ')}`);
}
const sum = (key: 'passed' | 'failed' | 'skipped') =>
  results.reduce((total, result) => total + result[key], 0);
console.log(`\n${counts({ passed: sum('passed'), failed: sum('failed'), skipped: sum('skipped') })}`);
process.exitCode = sum('failed') > 0 ? 1 : 0;
