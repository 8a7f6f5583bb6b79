// Usage: node scripts/launch.js FILE.ts [ARGS]
// Runs a TypeScript file, even in a clone with no node_modules; hence plain JavaScript.
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';

const root = new URL('..', import.meta.url);

function ensureDependencies() {
  /** @type {(text: string) => { dependencies: object, devDependencies: object }} */
  const parse = JSON.parse;
  const { dependencies, devDependencies } = parse(readFileSync(new URL('package.json', root), 'utf8'));
  const names = Object.keys({ ...dependencies, ...devDependencies });
  if (!names.every((name) => existsSync(new URL(`node_modules/${name}/package.json`, root)))) {
    console.error('Installing with npm ci: the packages in package-lock.json');
    // Under `npm install -g` and `npm pack --dry-run`, those flags reach this npm through the environment.
    const flags = [
      '--global=false',
      '--dry-run=false',
      '--include=dev',
      '--ignore-scripts',
      '--no-audit',
      '--no-fund',
    ];
    execFileSync('npm', ['ci', ...flags], { cwd: root, stdio: ['ignore', process.stderr, process.stderr] });
  }
}

ensureDependencies();
const { register } = await import('tsx/esm/api');
register();
process.argv.splice(1, 1);
await import(pathToFileURL(process.argv[1]).href);
