// Rewrites the chart's CRDs, roles, webhooks and values schema. A unit test fails while they are out of date.
import { writeFileSync } from 'node:fs';
import { generatedFiles } from '../src/install/generated.ts';

for (const [path, content] of Object.entries(await generatedFiles()))
  writeFileSync(new URL(`../deploy/chart/${path}`, import.meta.url), content);
