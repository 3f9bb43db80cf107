import { packageFile } from '../runtime/package.js';
import { startThread } from '../runtime/thread.js';
import type { Compilation } from './compile.js';

/** A {@link Compilation} in another thread, so that no certificate request waits for it. */
export type Compiler = {
  [Name in keyof Compilation]: (argument: Parameters<Compilation[Name]>[0]) => Promise<ReturnType<Compilation[Name]>>;
} & { close(): Promise<void> };

export function startCompiler(): Compiler {
  const { remote, close } = startThread<Compilation>(
    'the compiler',
    packageFile('dist/src/distribution/compiler-thread.js'),
  );
  return { refuseDamage: remote('refuseDamage'), load: remote('load'), compile: remote('compile'), close };
}
