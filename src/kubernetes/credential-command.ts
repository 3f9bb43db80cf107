import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { isatty } from 'node:tty';
import { withDeadline } from '../runtime/deadline.js';
import { SECOND } from '../runtime/time.js';

export interface CredentialCommand {
  readonly command: string;
  readonly args: readonly string[];
  /** Added to our own environment. */
  readonly env?: Readonly<Record<string, string>>;
}

const DEADLINE = 30 * SECOND;
const MAX_OUTPUT = 1024 * 1024;
const QUOTED_STDERR = 500;

/** Gives the JSON that a command prints. It is killed at a deadline, or when `stopping` aborts. */
export function runForJson({ command, args, env }: CredentialCommand, stopping?: AbortSignal): Promise<unknown> {
  async function run(signal: AbortSignal): Promise<unknown> {
    // In a process group of its own, what it starts is killed with it. But there it could not ask a person anything.
    const detached = !isatty(0);
    const child = spawn(command, args, {
      detached,
      env: { ...process.env, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    function kill(): void {
      for (const stream of [child.stdout, child.stderr]) stream.destroy();
      try {
        if (child.pid) process.kill(detached ? -child.pid : child.pid, 'SIGKILL');
      } catch {
        // It has just ended.
      }
    }
    signal.addEventListener('abort', kill);

    let [stdout, stderr] = ['', ''];
    child.stdout.setEncoding('utf8').on('data', (text) => {
      stdout += text;
      if (stdout.length > MAX_OUTPUT) kill();
    });
    child.stderr.setEncoding('utf8').on('data', (text) => {
      stderr = (stderr + text).slice(-QUOTED_STDERR);
    });
    const [code, endedBy] = await once(child, 'close');
    if (stdout.length > MAX_OUTPUT) throw new Error('it printed more than 1 MiB');
    if (code !== 0)
      throw new Error(`it ended with ${endedBy ?? `exit code ${code}`}`, { cause: stderr.trim() || undefined });
    try {
      return JSON.parse(stdout);
    } catch {
      // The parser's own message quotes the text, which may be a token.
      throw new Error('what it printed is not JSON');
    }
  }
  return withDeadline(DEADLINE, run, stopping);
}
