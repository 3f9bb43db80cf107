import { explain } from '../runtime/errors.js';
import type { Using } from './context.js';

/** Fields of an audit line. They must hold no secret. */
type Details = Readonly<Record<string, unknown>>;

export const MAX_ERROR = 1000;

/**
 * Runs an admin operation that changes something or takes a key out, and leaves one line in the CA's audit log,
 * whether it works, fails or is killed. `describe` adds what it did, or gives false if it changed nothing, which needs
 * no line.
 *
 * @example
 * audited(context, { command: 'token revoke', name }, () => revoke(name));
 */
export async function audited<T>(
  { audit }: Using<'audit'>,
  request: { readonly command: string } & Details,
  work: () => Promise<T>,
  describe: (result: T) => Details | false = () => ({}),
): Promise<T> {
  const event = { audit: 'admin', ...request };
  const conclude = await audit.announce({ ...event, outcome: 'started' });
  const result = await work().catch(async (error: unknown) => {
    await conclude({ ...event, outcome: 'failed', error: explain(error).slice(0, MAX_ERROR) });
    throw error;
  });
  const details = describe(result);
  await conclude(details ? { ...event, ...details, outcome: 'done' } : undefined);
  return result;
}
