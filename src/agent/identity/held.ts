import { join } from 'node:path';
import type { Svid } from '../../client/svid.js';
import { describeKey, type KeyType } from '../../pki/signer.js';
import { parseJoinToken } from '../../protocol/join-token.js';
import { PRIVATE } from '../permissions.js';
import { readIfThere, replaceFile } from './files.js';
import { readIdentity } from './read.js';
import { hasExpired } from './validity.js';

/** Has the public name of the join token that `enroll` last spent here, and the ID that it got. */
const ENROLLED_WITH = '.enrolled-with';

function noteOf(token: string | undefined, { id }: Svid): string {
  const name = parseJoinToken(token ?? '')?.name;
  return name ? `${name} ${id}\n` : '';
}

export function noteToken(directory: string, token: string | undefined, svid: Svid): Promise<void> {
  return replaceFile(directory, { name: ENROLLED_WITH, content: noteOf(token, svid), permissions: PRIVATE });
}

/**
 * The identity in `directory`, if there is no need to enrol: it is unexpired, and either is to be kept in any
 * case, or came from this join token and has the wanted kind of key. It takes no lock, so an agent may be renewing it.
 */
export async function heldIdentity(
  directory: string,
  { token, keep, keyType }: { readonly token?: string; readonly keep?: boolean; readonly keyType?: KeyType },
): Promise<Svid | undefined> {
  const held = await readIdentity(directory).catch(() => undefined);
  if (!held || hasExpired(held, Date.now())) return undefined;
  if (keep) return held;
  if (keyType && describeKey(held.key) !== keyType) return undefined;
  const note = noteOf(token, held);
  return note !== '' && (await readIfThere(join(directory, ENROLLED_WITH)))?.toString() === note ? held : undefined;
}
