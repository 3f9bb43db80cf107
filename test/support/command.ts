import { Readable } from 'node:stream';
import { format } from 'node:util';
import { vi } from 'vitest';
import { runProgram } from '../../src/cli/program.js';
import { divertDescriptors } from './builtins.js';
import { castellan as built } from './castellan.js';

// The command in the test's own process, which spares it a start of Node. Not for `serve` or `agent`, which own theirs.

interface Options {
  cwd?: string;
  env?: NodeJS.ProcessEnv;
  input?: string;
}

let busy = false;

async function inProcess(args: string[], { cwd = '.', env = process.env, input = '' }: Options = {}) {
  if (busy) throw new Error('commands in one process share its streams, so run them one at a time');
  const output = { stdout: '', stderr: '' };
  const writeTo = (stream: keyof typeof output) => (text: unknown) => {
    output[stream] += text;
    return true;
  };
  const [out, err] = [writeTo('stdout'), writeTo('stderr')];
  const before = { cwd: process.cwd(), env: process.env };
  process.chdir(cwd);
  [busy, process.env] = [true, env];
  const restoreDescriptors = divertDescriptors((descriptor, text) => (descriptor === 1 ? out : err)(text));
  const spies = [
    vi.spyOn(process, 'stdin', 'get').mockReturnValue(Readable.from([Buffer.from(input)])),
    vi.spyOn(process.stdout, 'write').mockImplementation(out),
    vi.spyOn(process.stderr, 'write').mockImplementation(err),
    vi.spyOn(console, 'log').mockImplementation((...parts) => out(`${format(...parts)}\n`)),
    vi.spyOn(console, 'error').mockImplementation((...parts) => err(`${format(...parts)}\n`)),
  ];
  try {
    return { code: await runProgram(args), ...output };
  } finally {
    for (const spy of spies) spy.mockRestore();
    restoreDescriptors();
    [busy, process.env] = [false, before.env];
    process.chdir(before.cwd);
  }
}

/** In the `process` project it is the built command, so that one test checks both. */
export const castellan = process.env.TEST_BUILT_COMMAND ? built : inProcess;

/** Runs an admin command that must succeed, and gives what it printed. */
export async function admin(config: string, ...args: string[]) {
  const { code, stdout, stderr } = await castellan([...args, '--config', config]);
  if (code !== 0) throw new Error(`castellan ${args.join(' ')} exited with ${code}:\n${stdout}${stderr}`);
  return stdout.trim();
}

export const adminJson = async (config: string, ...args: string[]) =>
  JSON.parse(await admin(config, ...args, '--json'));
