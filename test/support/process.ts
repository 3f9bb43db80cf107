import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

/** Cloud SDKs and Istio's agent look for metadata services unless told not to. */
export const LOOPBACK_ONLY = {
  AWS_EC2_METADATA_DISABLED: 'true',
  AWS_ACCESS_KEY_ID: 'test',
  AWS_SECRET_ACCESS_KEY: 'test',
  METADATA_SERVER_DETECTION: 'none',
  CLOUD_PLATFORM: 'none',
};

const running = new Set<ChildProcess>();

export type Process = ReturnType<typeof launch>;

/** Starts a program. If it is still running after the test file, it is killed. */
export function launch(
  command: string,
  args: string[],
  { input, ...options }: SpawnOptions & { input?: string | Buffer } = {},
) {
  const child = spawn(command, args, { ...options, env: { ...(options.env ?? process.env), ...LOOPBACK_ONLY } });
  running.add(child);
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name]?.setEncoding('utf8').on('data', (text) => {
      output[name] += text;
    });
  }
  child.stdin?.on('error', () => {}).end(input);
  child.on('error', (error) => {
    output.stderr += error.message;
  });
  const exited = new Promise<number | null>((resolve) => child.on('close', resolve)).finally(() =>
    running.delete(child),
  );
  return {
    child,
    output,
    exited,
    /** Gives the exit code. */
    stop(signal: NodeJS.Signals = 'SIGTERM') {
      child.kill(signal);
      return exited;
    },
    /** Waits until `probe` gives something, and fails with the program's output if it ends first. */
    until: <T>(probe: () => T | Promise<T>, timeout = 120_000) =>
      waitFor(probe, timeout, () =>
        running.has(child) ? undefined : `${command} ended:\n${output.stderr.slice(-4000)}`,
      ),
  };
}

/** Runs a program to its end. */
export async function run(...args: Parameters<typeof launch>) {
  const { exited, output } = launch(...args);
  return { code: await exited, ...output };
}

/** Runs a program that must succeed, and gives its standard output. */
export async function mustRun(...args: Parameters<typeof launch>) {
  const { code, stdout, stderr } = await run(...args);
  if (code !== 0) throw new Error(`${args[0]} ${args[1].join(' ')} exited with ${code}:\n${stdout}${stderr}`);
  return stdout;
}

/** Polls until `probe` gives something truthy. What it throws counts as "not yet". */
export async function waitFor<T>(probe: () => T | Promise<T>, timeout = 60_000, hopeless?: () => string | undefined) {
  let cause: unknown;
  for (const end = performance.now() + timeout; performance.now() < end; await sleep(20)) {
    try {
      const result = await probe();
      if (result) return result;
    } catch (error) {
      cause = error;
    }
    const reason = hopeless?.();
    if (reason) throw new Error(reason);
  }
  throw new Error(`gave up waiting for ${probe}`, { cause });
}

// Below the ports that the system gives out, so that no connection takes one before its server does, and apart from
// those of the other test workers. Only even ones, since Vault takes the next as well.
const PORTS_PER_WORKER = 700;
const FIRST_PORT = 20_000 + (Number(process.env.VITEST_POOL_ID ?? 0) % 9) * 2 * PORTS_PER_WORKER;
let portsTried = randomInt(PORTS_PER_WORKER);

export async function freePort(): Promise<number> {
  const port = FIRST_PORT + 2 * (portsTried++ % PORTS_PER_WORKER);
  const server = createServer().listen(port, '127.0.0.1');
  try {
    await once(server, 'listening');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') return freePort();
    throw error;
  }
  await new Promise((closed) => server.close(closed));
  return port;
}

export async function killLeftovers() {
  await Promise.all([...running].map((child) => child.kill('SIGKILL') && once(child, 'exit')));
}
