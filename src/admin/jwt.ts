import type { CaContext } from '../ca/context.js';
import { refuseOldRecord, requireRecord } from '../ca/continuity/creation.js';
import { jwtRotation } from '../jwt/rotation.js';
import { mintsJwts } from '../jwt/settings.js';
import { UsageError } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import { audited } from './audited.js';
import type { Using } from './context.js';

/** Publishes a new JWT key, to which servers then switch. In an `emergency` it replaces every JWT key at once. */
export async function rotateJwtKey(
  context: CaContext & Using<'config'>,
  { emergency }: { readonly emergency?: boolean },
) {
  const { config, timing } = context;
  if (!mintsJwts(config.jwt)) throw new UsageError('JWT-SVIDs are off, so there is no key to rotate; set jwt.rules');
  if (!emergency) await refuseOldRecord(context);
  const [ca, rotation] = [await requireRecord(context), jwtRotation(context, config.jwt)];
  const rotate = () => (emergency ? rotation.replace(ca) : rotation.start(ca));
  const request = { command: 'jwt rotate', emergency };
  const { took, record } = await audited(context, request, rotate, ({ took }) => took !== undefined && { took });
  const { current, next } = record;
  const { minWait, clockSkew } = timing();
  return {
    took: took ?? null,
    signing: current.kid,
    next: next && { kid: next.kid, signsFrom: formatTime(next.since + minWait + clockSkew) },
  };
}
