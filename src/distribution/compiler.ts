import { Worker } from 'node:worker_threads';
import { packageFile } from '../runtime/package.js';
import type { Compilation } from './compile.js';

/** A {@link Compilation} in another thread, so that no certificate request waits for it. */
export type Compiler = {
  [Name in keyof Compilation]: (argument: Parameters<Compilation[Name]>[0]) => Promise<ReturnType<Compilation[Name]>>;
} & { close(): Promise<void> };

interface Answer {
  readonly value?: unknown;
  readonly failure?: string;
}

/** If the thread dies, as of lack of memory, the calls under way fail and the next starts another. */
export function startCompiler(): Compiler {
  /** The thread answers in the order in which it is asked. */
  const waiting: ((answer: Answer) => void)[] = [];
  let thread: Worker | undefined;
  let closed = false;

  function start(): Worker {
    let cause = 'it was stopped';
    return new Worker(packageFile('dist/src/distribution/compiler-thread.js'))
      .on('message', (answer: Answer) => waiting.shift()?.(answer))
      .on('error', ({ message }) => {
        cause = message;
      })
      .on('exit', () => {
        thread = undefined;
        for (const answer of waiting.splice(0)) answer({ failure: `the compiler ended: ${cause}` });
      });
  }

  const call = (name: keyof Compilation) => (argument: unknown) =>
    new Promise<never>((resolve, reject) => {
      if (closed) throw new Error('the compiler was stopped');
      thread ??= start();
      thread.postMessage({ name, argument });
      waiting.push(({ value, failure }) =>
        failure === undefined ? resolve(value as never) : reject(new Error(failure)),
      );
    });

  return {
    refuseDamage: call('refuseDamage'),
    load: call('load'),
    compile: call('compile'),
    async close() {
      closed = true;
      await thread?.terminate();
    },
  };
}
