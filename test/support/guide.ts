import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, cpSync, existsSync, readFileSync } from 'node:fs';
import { isAbsolute, join, relative } from 'node:path';
import { createInterface } from 'node:readline';
import { expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { BIN } from './castellan.js';
import { scratch, writeFiles } from './directory.js';
import { missingLine, readSteps, type Step } from './guide-page.js';
import { freePort, LOOPBACK_ONLY, waitFor } from './process.js';

// Follows a page of docs/guides as a reader would: in one shell, with `castellan` on PATH. See guide-page.ts for the
// Markdown. The shell starts in a scratch directory, with copies of deploy/ and examples/, and a castellan.yaml that
// has only the two listeners.

export interface GuideOptions {
  /** Ports that the guide names besides 15012 and 15014. Each becomes a free one. */
  readonly ports?: number[];
  /** Text to replace throughout, such as a host's name by `localhost`. */
  readonly replace?: Record<string, string>;
}

export type Guide = Awaited<ReturnType<typeof openGuide>>;

/** Declares the test of a guide. It fails if `reader` leaves out a block that is not marked to be skipped. */
export function testGuide(page: string, reader: (guide: Guide) => Promise<void>, options: GuideOptions = {}) {
  test(`${page} does what it says`, async () => {
    const guide = await openGuide(`docs/guides/${page}`, options);
    await reader(guide);
    expect(guide.notRun()).toEqual([]);
  });
}

async function openGuide(path: string, { ports = [], replace = {} }: GuideOptions) {
  const directory = scratch();
  for (const name of ['deploy', 'examples']) cpSync(name, join(directory, name), { recursive: true });
  const free = new Map<number, number>();
  for (const port of [15012, 15014, ...ports]) free.set(port, await freePort());
  let root = directory;

  /** Keeps addresses on loopback, and system directories within ours. */
  const localize = (text: string) =>
    Object.entries({ ...replace, '0.0.0.0': '127.0.0.1' })
      .reduce((result, [from, to]) => result.replaceAll(from, to), text)
      .replace(/\b\d{4,5}\b/g, (port) => String(free.get(Number(port)) ?? port))
      .replace(/(?<![\w./-])\/(etc|var|run)\//g, `${root}/$1/`);

  const shell = openShell(directory);
  const steps = readSteps(path);
  const pending = new Set(steps);

  /** Merges YAML into a file. */
  function configure(name: string, settings: string) {
    const file = isAbsolute(name) ? relative(directory, localize(name)) : name;
    const before = existsSync(join(directory, file)) ? parse(readFileSync(join(directory, file), 'utf8')) : {};
    writeFiles(directory, { [file]: stringify(merged(before, parse(localize(settings)))) });
  }

  async function run(where: string, { text, exit = 0, output: expected = '' }: Pick<Step, 'text'> & Partial<Step>) {
    const { code, output } = await shell(localize(text));
    const missing = missingLine(localize(expected), output);
    if (code === exit && missing === undefined) return output;
    const fault = code === exit ? `did not print "${missing}"` : `exited with ${code}, not ${exit}`;
    throw new Error(`${where} ${fault}:\n${text}\nIt printed:\n${output}`);
  }

  const retried = async (attempt: () => Promise<string>) =>
    (await waitFor(async () => ({ output: await attempt() }))).output;

  async function take(step: Step) {
    pending.delete(step);
    const attempt = () => run(`${path}:${step.line}`, step);
    if (!step.file) return step.retry ? retried(attempt) : attempt();
    configure(step.file, step.text);
    return '';
  }

  configure('castellan.yaml', 'server: { listen: 127.0.0.1:15012 }\nhttp: { listen: 127.0.0.1:15014 }');
  return {
    directory,
    localize,
    configure,
    /** Gives the steps that follow this host's own /etc, /var and /run or, with none, those that they began with. */
    onHost(name = '') {
      root = join(directory, name);
    },
    /** Runs what the guide takes for granted, or a check of our own, in the same shell. Gives the output. */
    sh: (text: string) => run('the test', { text }),
    /** Like `sh`, until it succeeds. */
    until: (text: string) => retried(() => run('the test', { text })),
    /** Takes the steps directly under each of these headings or, with none, every step. Gives their output. */
    async follow(...headings: string[]) {
      const sections = headings.map((heading) => steps.filter((step) => step.heading === heading));
      const empty = headings.filter((_, at) => sections[at]?.length === 0);
      if (empty.length > 0) throw new Error(`${path} has no steps under "${empty.join('", "')}"`);
      let output = '';
      for (const step of headings.length > 0 ? sections.flat() : steps) output += await take(step);
      return output;
    },
    notRun: () => [...pending].map(({ line }) => `${path}:${line}`),
  };
}

const isMap = (value: unknown): value is Record<string, unknown> => value?.constructor === Object;

function merged(before: unknown, change: unknown): unknown {
  if (!isMap(before) || !isMap(change)) return change;
  return {
    ...before,
    ...Object.fromEntries(Object.keys(change).map((key) => [key, merged(before[key], change[key])])),
  };
}

/** A shell that keeps its variables and jobs from one script to the next. They all end with the test. */
function openShell(cwd: string) {
  const own = scratch({ castellan: `#!/bin/sh\nexec '${process.execPath}' '${BIN}' "$@"\n` });
  chmodSync(join(own, 'castellan'), 0o755);
  const env = { PATH: `${own}:${process.env.PATH}`, HOME: cwd, LANG: 'C.UTF-8', ...LOOPBACK_ONLY };
  const bash = spawn('bash', ['-o', 'pipefail'], { cwd, env, detached: true, stdio: ['pipe', 'pipe', 'inherit'] });
  const exited = once(bash, 'exit');
  onTestFinished(async () => {
    process.kill(-(bash.pid as number), 'SIGKILL');
    await exited;
  });
  const codes = createInterface({ input: bash.stdout })[Symbol.asyncIterator]();
  bash.stdin.write(`trap 'failed=$?' ERR\n`);
  let count = 0;
  return async (script: string) => {
    const name = `step-${++count}`;
    const file = join(own, name);
    writeFiles(own, { [name]: script });
    bash.stdin.write(`failed=0; . '${file}' </dev/null >>'${file}.out' 2>&1; echo $failed\n`);
    const code = Number((await codes.next()).value);
    return { code, output: readFileSync(`${file}.out`, 'utf8') };
  };
}
