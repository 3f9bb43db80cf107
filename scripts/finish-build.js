// The last step of `npm run build`: what tsc does not produce.
import { chmodSync, writeFileSync } from 'node:fs';
import { configJsonSchema } from '../dist/src/config/schema.js';

writeFileSync('dist/config.schema.json', `${JSON.stringify(configJsonSchema(), null, 2)}\n`);
chmodSync('dist/src/cli/main.js', 0o755);
