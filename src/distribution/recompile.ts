import { setTimeout as sleep } from 'node:timers/promises';
import type { Source } from '../access/manifests/manifest.js';
import type { Context } from '../runtime/context.js';
import { SECOND } from '../runtime/time.js';
import type { CompiledMachine } from './compile.js';
import type { Compiler } from './compiler.js';
import type { IssuerKeys } from './issuer-keys.js';
import type { PolicySource } from './source.js';

/** How long a change waits for a new issuer's keys. After that, only the machines that need them wait. */
const KEYS_WAIT = SECOND;
const RETRY = 5 * SECOND;

export interface RecompileParts {
  readonly sources: readonly PolicySource[];
  readonly compiler: Compiler;
  readonly keys: IssuerKeys;
  publish(machines: readonly CompiledMachine[]): void;
}

/** The first of several messages, and how many follow. */
export const firstOf = ([first, ...others]: readonly string[]): string =>
  `${first}${others.length > 0 ? ` (and ${others.length} more)` : ''}`;

/** Gives a function to call often. It compiles if manifests or keys have changed, and throws while any is at fault. */
export function recompiler(
  { sources, compiler, keys, publish }: RecompileParts,
  { trustDomain, clock }: Pick<Context, 'trustDomain' | 'clock'>,
): () => Promise<void> {
  let last: { inputs: readonly unknown[]; fault?: unknown; failedAt?: number } | undefined;

  async function compile(manifests: readonly (readonly Source[])[]): Promise<typeof last> {
    const { issuers, faults } = await compiler.load({ sources: manifests.flat(), trustDomain });
    keys.follow(issuers);
    if (issuers.some(({ id }) => !keys.current().has(id)))
      await Promise.race([keys.refresh(), sleep(KEYS_WAIT, undefined, { ref: false })]);
    const used = keys.current();
    publish(await compiler.compile(used));
    return { inputs: [...manifests, used], fault: faults.length > 0 ? new Error(firstOf(faults)) : undefined };
  }

  return async () => {
    void keys.refresh();
    const manifests = sources.map((source) => source.current());
    // Without one of them, the rest could allow more than the whole does.
    if (!manifests.every((each) => each !== undefined)) return;
    const inputs = [...manifests, keys.current()];
    const retry = last?.failedAt !== undefined && Math.abs(clock() - last.failedAt) >= RETRY;
    if (retry || inputs.some((input, index) => input !== last?.inputs[index]))
      last = await compile(manifests).catch((fault: unknown) => ({ inputs, fault, failedAt: clock() }));
    if (last?.fault) throw last.fault;
  };
}
