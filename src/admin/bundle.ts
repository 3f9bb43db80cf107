import type { CaContext } from '../ca/context.js';
import { oldRecordWarnings, requireRecord } from '../ca/continuity/creation.js';
import { spiffeBundleOf, trustOf } from '../ca/trust.js';
import type { Using } from './context.js';

/** The trust bundle, as PEM and as a SPIFFE bundle. */
export async function trustBundle(
  context: CaContext & Using<'config'>,
): Promise<{ pem: string; spiffe: object; warnings: string[] }> {
  const warnings = await oldRecordWarnings(context);
  const trust = trustOf(await requireRecord(context), context.clock());
  return { pem: trust.rootsPem, spiffe: spiffeBundleOf(trust, context.config.rotation.minWait), warnings };
}
