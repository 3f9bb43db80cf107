// The last step of `npm run build`: what tsc does not produce.
import { execSync } from 'node:child_process';
import { chmodSync, writeFileSync } from 'node:fs';
import { configJsonSchema } from '../dist/src/config/schema.js';

writeFileSync('dist/config.schema.json', `${JSON.stringify(configJsonSchema(), null, 2)}\n`);
chmodSync('dist/src/cli/main.js', 0o755);

// For gRPC reflection. Descriptor sets are joined by concatenation.
const served = ['proto --path proto/istio --path proto/castellan', 'node_modules/grpc-health-check/proto'];
const sets = served.map((input) => execSync(`buf build ${input} --as-file-descriptor-set --exclude-source-info -o -`));
writeFileSync('dist/descriptors.binpb', Buffer.concat(sets));
