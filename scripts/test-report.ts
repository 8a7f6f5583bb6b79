// What a suite's run came to, from Vitest's JSON report.
import { existsSync, readFileSync } from 'node:fs';
import { relative } from 'node:path';
import * as z from 'zod';
import { repository } from '../lab/build.ts';

const Test = z.object({ fullName: z.string(), failureMessages: z.array(z.string()).nullable() });
const Report = z.object({
  numTotalTests: z.int(),
  numPassedTests: z.int(),
  numFailedTests: z.int(),
  testResults: z.array(z.object({ name: z.string(), message: z.string(), assertionResults: z.array(Test) })),
});

const MAX_MESSAGE = 1500;

/** The message, with the frames of its stack that are the project's own. */
function describeFailure(where: string, message: string): string {
  const lines = message.split('\n').filter((line) => !/^\s+at .*(node_modules|node:|<anonymous>)/.test(line));
  return `${where}\n${lines.join('\n').replaceAll(repository, '').slice(0, MAX_MESSAGE)}`;
}

/** A run that wrote no report has no tests. */
export function readReport(file: string) {
  if (!existsSync(file)) return { passed: 0, failed: 0, skipped: 0, failures: [] };
  const report = Report.parse(JSON.parse(readFileSync(file, 'utf8')));
  const { numTotalTests: total, numPassedTests: passed, numFailedTests: failed } = report;
  const failures = report.testResults.flatMap(({ name, message, assertionResults }) => {
    const path = relative(repository, name);
    const ofTests = assertionResults.flatMap(({ fullName, failureMessages }) =>
      (failureMessages ?? []).map((one) => describeFailure(`${path}: ${fullName}`, one)),
    );
    return message ? [describeFailure(path, message), ...ofTests] : ofTests;
  });
  return { passed, failed, skipped: total - passed - failed, failures };
}
