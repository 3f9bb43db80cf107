import { packageFile } from '../runtime/package.js';
import { startThread } from '../runtime/thread.js';
import type { Compilation, CompiledMachine } from './compile.js';

type Remote<Name extends keyof Compilation> = (
  ...args: Parameters<Compilation[Name]>
) => Promise<ReturnType<Compilation[Name]>>;

/** A {@link Compilation} in another thread, so that no certificate request waits for it. */
export interface Compiler {
  readonly refuseDamage: Remote<'refuseDamage'>;
  readonly load: Remote<'load'>;
  /** Compiles every machine of the mesh that was loaded last. Nothing may be loaded meanwhile. */
  compile(keys: ReadonlyMap<string, string>): Promise<CompiledMachine[]>;
  close(): Promise<void>;
}

export function startCompiler(): Compiler {
  const { remote, close } = startThread<Compilation>(
    'the compiler',
    packageFile('dist/src/distribution/compiler-thread.js'),
  );
  async function compile(keys: ReadonlyMap<string, string>): Promise<CompiledMachine[]> {
    const machines: CompiledMachine[] = [];
    for (;;) {
      const batch = await remote('compileFrom')(machines.length, keys);
      if (batch.length === 0) return machines;
      machines.push(...batch);
    }
  }
  return { refuseDamage: remote('refuseDamage'), load: remote('load'), compile, close };
}
