import { type CaContext, readRecord } from '../ca/context.js';
import { ensureRecord, refuseOldRecord } from '../ca/continuity/creation.js';
import { generationsOf } from '../ca/record.js';
import { trustOf } from '../ca/trust.js';
import type { Attributes } from '../enrolment/attributes.js';
import { createJoinToken, isExposed, joinTokens, stateOf } from '../enrolment/join-tokens.js';
import { type SpiffeId, trustDomainOf } from '../pki/spiffe-id.js';
import { parseJoinToken } from '../protocol/join-token.js';
import { UsageError } from '../runtime/errors.js';
import { mapInSlices, sortInSlices } from '../runtime/slices.js';
import { formatTime, HOUR } from '../runtime/time.js';
import { recordsWhere } from '../store/sweep.js';
import { audited } from './audited.js';
import type { Using } from './context.js';
import { requireInScope } from './scope.js';
import { checkTokenNames } from './token-names.js';

export interface TokenRequest {
  readonly id: SpiffeId;
  readonly ttl?: number;
  readonly uses?: number;
  readonly attributes?: Attributes;
}

/** Throws what {@link createToken} would for this request, and changes nothing. */
export async function checkToken(context: Using<'trustDomain' | 'config' | 'scope'>, request: TokenRequest) {
  const { trustDomain, config, scope } = context;
  const { id, attributes = {} } = request;
  requireInScope(scope, id, id);
  if (trustDomainOf(id) !== trustDomain) throw new UsageError(`${id} is outside trust domain ${trustDomain}`);
  if (id === config.server.id) throw new UsageError(`${id} is the CA's own identity; choose another`);
  return { id, notes: checkTokenNames(config, id, attributes) };
}

export async function createToken(context: CaContext & Using<'config' | 'scope'>, request: TokenRequest) {
  const { config, store, clock } = context;
  const { id, ttl = HOUR, uses = 1, attributes } = request;
  const { notes } = await checkToken(context, request);
  if (!config.verifiers.some(({ type }) => type === 'join-token')) {
    notes.push('this configuration has no join-token verifier, and the token is of no use without one');
  }
  if (!(await readRecord(context))) notes.push('the store was empty, so the CA is being set up now');
  await refuseOldRecord(context);
  const pins = generationsOf(await ensureRecord(context)).flatMap(({ anchors }) => anchors);
  const createdAt = clock();
  const terms = { id, uses, ...(attributes && { attributes }), expiresAt: formatTime(createdAt + ttl) };
  const token = await audited(
    context,
    { command: 'token create', ...terms },
    () => createJoinToken(store, { id, pins, createdAt, expiresAt: createdAt + ttl, uses }, attributes),
    (made) => ({ name: parseJoinToken(made)?.name }),
  );
  return { token, name: parseJoinToken(token)?.name, ...terms, notes };
}

/** Oldest first, without their secrets. */
export async function listTokens(context: CaContext & Using<'scope'>) {
  const record = await readRecord(context);
  const trust = record && trustOf(record, context.clock());
  const stored = await recordsWhere(joinTokens(context.store), ({ id }) => context.scope?.(id) ?? true);
  const sorted = await sortInSlices(stored, (a, b) => a.value.createdAt - b.value.createdAt);
  return mapInSlices(sorted, ({ name, value }) => ({
    name,
    id: value.id,
    state: trust && isExposed(value, trust) ? 'revoked' : stateOf(value, context.clock()),
    used: value.spentBy.length,
    uses: value.uses,
    expiresAt: formatTime(value.expiresAt),
  }));
}

/** `text` is a token's name, or the whole token. */
export function tokenNameOf(text: string): string {
  const name = parseJoinToken(text)?.name ?? text.trim().toLowerCase();
  if (/^[0-9a-f]{16}$/.test(name)) return name;
  throw new UsageError('give a whole join token, or its name from `castellan token list`');
}

export async function revokeToken(
  context: Using<'store' | 'audit' | 'scope'>,
  text: string,
): Promise<{ name: string }> {
  const name = tokenNameOf(text);
  const revoke = () =>
    joinTokens(context.store).update(name, (stored) => {
      requireInScope(context.scope, stored?.id, `join token ${name}`);
      if (!stored) throw new Error(`there is no join token ${name}`);
      return { ...stored, revoked: true };
    });
  await audited(context, { command: 'token revoke', name }, revoke, ({ value }) => ({ id: value.id }));
  return { name };
}
