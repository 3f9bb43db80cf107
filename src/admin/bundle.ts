import type { CaContext } from '../ca/context.js';
import { oldRecordWarnings, requireRecord } from '../ca/continuity/creation.js';
import { spiffeBundleOf, trustOf } from '../ca/trust.js';
import { publishedKeys, readJwtRecord } from '../jwt/record.js';
import { mintsJwts } from '../jwt/settings.js';
import type { Using } from './context.js';

/** The trust bundle, as PEM and as a SPIFFE bundle. */
export async function trustBundle(
  context: CaContext & Using<'config'>,
): Promise<{ pem: string; spiffe: object; warnings: string[] }> {
  const { config, store, clock } = context;
  const warnings = await oldRecordWarnings(context);
  const record = await requireRecord(context);
  const trust = trustOf(record, clock());
  const jwt = publishedKeys(await readJwtRecord(store), record, mintsJwts(config.jwt));
  return { pem: trust.rootsPem, spiffe: spiffeBundleOf(trust, config.rotation.minWait, jwt), warnings };
}
