import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { WEB } from './castellan.js';
import { scratch } from './directory.js';
import { mustRun } from './process.js';

// The Go programs in test/interop.

const MODULE = fileURLToPath(new URL('../interop', import.meta.url));

const built = new Map<string, Promise<string>>();

/** Builds the command in test/interop/NAME, once for each test file, and gives the program's path. */
export function buildGo(name: string) {
  const program = built.get(name) ?? build(name);
  built.set(name, program);
  return program;
}

async function build(name: string) {
  const program = join(scratch(), 'program');
  // With -trimpath, checkouts in different places share Go's build cache.
  await mustRun('go', ['build', '-trimpath', '-o', program, `./${name}`], { cwd: MODULE });
  return program;
}

export interface GoCall {
  /** It is sent four times, so a join token needs that many uses. */
  token?: string;
  /** The ID that the leaves must have. */
  id?: string;
  /** Ask for `id` on its behalf, as a shared ztunnel does. */
  impersonate?: boolean;
  clusterId?: string;
  /** What to authenticate the server with. By default, its /bundle.pem. */
  roots?: string;
  serverName?: string;
  /** Lints that may fail, since another CA encodes the leaves. */
  excusedLints?: string[];
}

/**
 * Asks a running CA for certificates through grpc-go, as istio-agent and ztunnel do, and gives the replies. Throws
 * unless go-spiffe and zlint accept them all.
 */
export async function checkWithGo(
  ca: { address: string; text?(path: string): Promise<string> },
  { excusedLints = [], ...call }: GoCall = {},
) {
  const roots = call.roots ?? (await ca.text?.('/bundle.pem'));
  const target = { address: ca.address, token: 'web-token', id: WEB, clusterId: 'Kubernetes', ...call, roots };
  const results: { shape: string; certChain: string[]; error?: string }[] = JSON.parse(
    await mustRun(await buildGo('client'), [], { input: JSON.stringify(target) }),
  );
  const excused = (error: string) =>
    /^zlint on ".*": (.+)$/
      .exec(error)?.[1]
      .split(', ')
      .every((lint) => excusedLints.includes(lint));
  const faults = results.flatMap(({ shape, error }) => (error && !excused(error) ? [`${shape}: ${error}`] : []));
  if (faults.length > 0) throw new Error(faults.join('\n'));
  return results;
}
