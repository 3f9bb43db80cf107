import { randomInt } from 'node:crypto';
import { Session } from 'node:inspector/promises';
import { parseArgs } from 'node:util';

// Fuzzes the parsers that we wrote. An input that takes V8's block coverage somewhere new is kept and mutated further.

const BATCH = 50;
const MAX_INPUT_BYTES = 8192;
const SLOW_MICROSECONDS = 500_000;
const SOURCE = new URL('../../src/', import.meta.url).href;

const inspector = new Session();
inspector.connect();
await inspector.post('Profiler.enable');
await inspector.post('Profiler.startPreciseCoverage', { callCount: true, detailed: true });

// V8 counts blocks only in code that it compiles from here on.
const { PkiError } = await import('../../src/pki/error.js');
const { removeScratch } = await import('../support/directory.js');
const { mutate, pick } = await import('./mutate.js');
const { TARGETS } = await import('./targets.js');
removeScratch();

/** Adds to `seen` the blocks that were entered or skipped since the last call, and says if any of that was new. */
async function grew(seen: Set<string>) {
  const before = seen.size;
  for (const { url, functions } of (await inspector.post('Profiler.takePreciseCoverage')).result) {
    if (!url.startsWith(SOURCE)) continue;
    for (const { startOffset, endOffset, count } of functions.flatMap(({ ranges }) => ranges)) {
      seen.add(`${url} ${startOffset} ${endOffset} ${count > 0}`);
    }
  }
  return seen.size > before;
}

async function fuzz(name: string, seconds: number) {
  const { seeds, check } = TARGETS[name];
  const corpus = [...seeds];
  const findings = new Map<string | undefined, string>();
  const [byBatch, byInput] = [new Set<string>(), new Set<string>()];
  let runs = 0;

  /** Keeps one finding for each place that throws. */
  function note({ message, stack = '' }: Error, input: Buffer) {
    const [place] = /^ +at .*\.ts:.*/m.exec(stack) ?? [];
    findings.set(place, `  ${message.split('\n')[0]}\n${place}\n  ${input.toString('base64')}`);
  }

  function run(input: Buffer) {
    const began = process.cpuUsage();
    try {
      check(input);
    } catch (error) {
      if (!(error instanceof PkiError)) note(error, input);
    }
    if (process.cpuUsage(began).user > SLOW_MICROSECONDS) note(new Error('it takes too long'), input);
  }

  function mutant() {
    let input = pick(randomInt(4) === 0 ? seeds : corpus);
    for (let changes = randomInt(1, 4); changes > 0; changes--) input = mutate(input, pick(corpus));
    return input.subarray(0, MAX_INPUT_BYTES);
  }

  // Coverage is slow to read, so it is read for a batch, and for each input only when the batch did something new.
  for (const end = performance.now() + seconds * 1000; performance.now() < end; runs += BATCH) {
    const batch = Array.from({ length: BATCH }, mutant);
    await grew(new Set());
    batch.forEach(run);
    if (!(await grew(byBatch))) continue;
    for (const input of batch) {
      run(input);
      if (await grew(byInput)) corpus.push(input);
    }
  }
  console.log(`${name}: ${runs} inputs, ${corpus.length - seeds.length} kept, ${findings.size} findings`);
  for (const finding of findings.values()) console.log(finding);
  if (findings.size > 0) process.exitCode = 1;
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { seconds: { type: 'string', default: '120' } },
});
const names = positionals.length > 0 ? positionals : Object.keys(TARGETS);
if (names.every((name) => Object.hasOwn(TARGETS, name)) && /^[1-9]\d*$/.test(values.seconds)) {
  for (const name of names) await fuzz(name, Number(values.seconds) / names.length);
} else {
  console.error(`usage: npm run fuzz -- [--seconds N] [${Object.keys(TARGETS).join('|')}]...`);
  process.exitCode = 2;
}
