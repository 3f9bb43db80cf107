import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Stop } from '../../runtime/repeat.js';
import { TICK } from '../../runtime/schedule.js';
import { formatDuration } from '../../runtime/time.js';
import type { AgentContext } from '../context.js';
import type { ReloadSettings } from '../settings.js';
import type { Feed } from './feed.js';
import { retryDelay } from './timing.js';

/**
 * Runs the reload command for each value of `feed`, the first too: the agent may have been killed between writing the
 * files and running it. One runs at a time, beside renewal, and a failure is tried again.
 */
export function reloadOnChange(
  settings: ReloadSettings,
  feed: Pick<Feed<unknown>, 'get'>,
  context: AgentContext,
  topic = 'reload',
): Stop {
  const { log, problems, signal } = context;
  let loaded: unknown;
  let retry: { of: unknown; failures: number; at: number } | undefined;

  return context.repeat(TICK, async () => {
    const current = feed.get();
    if (retry?.of !== current) retry = undefined;
    if (current === loaded || (retry && performance.now() < retry.at)) return;
    try {
      await run(settings, signal);
      loaded = current;
      problems.clear(topic);
      log.info({ program: settings.command[0] }, 'ran the reload command');
    } catch (cause) {
      if (!signal.aborted) problems.report(topic, new Error(`${settings.command[0]} failed`, { cause }));
      const failures = (retry?.failures ?? 0) + 1;
      retry = { of: current, failures, at: performance.now() + retryDelay(failures + 1) };
    }
  });
}

async function run({ command: [program, ...args], timeout }: ReloadSettings, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  // In a process group of its own, so that whatever it has started ends with it if it hangs.
  const child = spawn(program, args, {
    detached: true,
    stdio: ['ignore', 'inherit', 'inherit'],
    env: { ...process.env, CASTELLAN_TOKEN: undefined, CASTELLAN_PROXY: undefined },
  });
  let killed = false;
  function kill(): void {
    killed = true;
    try {
      if (child.pid !== undefined) process.kill(-child.pid, 'SIGKILL');
    } catch {
      // It has just ended, or has become another user, as sudo does. Either way it is not waited for.
      child.unref();
      child.emit('exit', null, 'SIGKILL');
    }
  }
  const timer = setTimeout(kill, timeout);
  signal.addEventListener('abort', kill);
  try {
    const [code, endedBy] = await once(child, 'exit');
    if (killed) throw new Error(`it did not end within ${formatDuration(timeout)}; mend it or raise reload.timeout`);
    if (code !== 0) throw new Error(`it ended with ${endedBy ?? `exit code ${code}`}`);
  } finally {
    clearTimeout(timer);
    signal.removeEventListener('abort', kill);
  }
}
