import { spawnSync } from 'node:child_process';
import { explain } from '../../src/runtime/errors.js';
import { installCluster } from './cluster.js';
import { istioProgram } from './istio.js';

// `tsx test/support/isolated.ts COMMAND...` runs a command in a new network namespace that has only loopback.
// ztunnel listens on every interface, and Istio's programs have default addresses that they must never reach.

try {
  // The one program that both the Istio tests and the benchmark need. cert-manager's test needs none of Istio's.
  istioProgram(process.argv.at(-1)?.includes('cert-manager') ? 'cert-manager-controller' : 'pilot-discovery');
} catch (error) {
  console.error(explain(error));
  process.exit(2);
}
// Nothing can be fetched from inside.
await installCluster();

const namespaces = process.getuid?.() === 0 ? ['--net'] : ['--net', '--user', '--map-root-user'];
const script = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"';
const { status, error } = spawnSync('unshare', [...namespaces, 'sh', '-c', script, 'sh', ...process.argv.slice(2)], {
  stdio: 'inherit',
});
if (error) console.error(`cannot run unshare, which needs Linux and util-linux: ${error.message}`);
process.exit(status ?? 1);
