import { type handleUnaryCall, type Metadata, status } from '@grpc/grpc-js';
import type { Svid } from '../../client/svid.js';
import type { SpiffeWorkloadAPIServer } from '../../generated/spiffe/workload.js';
import { jwkOf } from '../../pki/jwt-key.js';
import { trustDomainOf } from '../../pki/spiffe-id.js';
import { explain, Refusal } from '../../runtime/errors.js';
import type { Clock } from '../../runtime/time.js';
import { isPermanent } from '../identity/failover.js';
import type { Feed } from '../identity/feed.js';
import type { JwtBundles, JwtKeySets } from '../jwt/bundles.js';
import type { JwtSource } from '../jwt/tokens.js';
import { validateJwtSvid } from '../jwt/validate.js';
import { type CallStatus, refusalOfCall } from './admission.js';

export type JwtCalls = Pick<SpiffeWorkloadAPIServer, 'fetchJwtsvid' | 'fetchJwtBundles' | 'validateJwtsvid'>;

/** What an agent has from its CA. One that serves mounted files has neither. */
export interface JwtSupply {
  readonly tokens: JwtSource;
  readonly bundles: JwtBundles;
}

class CallError extends Error {
  constructor(
    readonly code: status,
    message: string,
  ) {
    super(message);
  }
}

/** To a workload, a machine that the CA does not accept has no identity. */
function statusOf(error: unknown): CallStatus {
  const details = explain(error);
  if (error instanceof CallError) return { code: error.code, details };
  if (!isPermanent(error)) return { code: status.UNAVAILABLE, details };
  return { code: error.kind === 'invalid' ? status.INVALID_ARGUMENT : status.PERMISSION_DENIED, details };
}

/** Our own trust domain is always there, if only with no keys. */
function asJwkSets(sets: JwtKeySets, { id }: Svid): Record<string, Buffer> {
  return Object.fromEntries(
    [...new Map([[trustDomainOf(id), []], ...sets])].map(([name, keys]) => [
      `spiffe://${name}`,
      Buffer.from(JSON.stringify({ keys: keys.map(jwkOf) })),
    ]),
  );
}

/** The JWT calls of the SPIFFE Workload API. */
export function jwtCalls(identity: Feed<Svid>, supply: JwtSupply | undefined, clock: Clock): JwtCalls {
  async function admit(metadata: Metadata): Promise<JwtSupply & { held: Svid }> {
    const held = identity.get();
    const refused = refusalOfCall(metadata, held);
    if (refused) throw new CallError(refused.code, refused.details);
    if (supply && held) return { ...supply, held };
    throw new CallError(status.UNIMPLEMENTED, 'an agent that serves mounted files has no CA to ask for JWT-SVIDs');
  }

  function unary<Request, Response>(
    answer: (request: Request, admitted: JwtSupply & { held: Svid }) => Promise<Response>,
  ): handleUnaryCall<Request, Response> {
    return ({ metadata, request }, reply) =>
      admit(metadata)
        .then((admitted) => answer(request, admitted))
        .then(
          (response) => reply(null, response),
          (error: unknown) => reply(statusOf(error)),
        );
  }

  return {
    fetchJwtsvid: unary(async ({ audience, spiffeId }, { tokens, held }) => {
      if (audience.length === 0) throw new CallError(status.INVALID_ARGUMENT, 'name an audience');
      if (spiffeId && spiffeId !== held.id)
        throw new CallError(status.PERMISSION_DENIED, `this socket serves only ${held.id}`);
      return { svids: [{ spiffeId: held.id, svid: await tokens(held, audience) }] };
    }),
    validateJwtsvid: unary(async ({ audience, svid: token }, { bundles }) => {
      if (!audience || !token) throw new CallError(status.INVALID_ARGUMENT, 'give both an audience and a token');
      const { id, claims } = await validateJwtSvid({ token, audience }, bundles, clock).catch((error: unknown) => {
        throw error instanceof Refusal ? new CallError(status.INVALID_ARGUMENT, error.message) : error;
      });
      return { spiffeId: id, claims };
    }),
    async fetchJwtBundles(call) {
      try {
        const { bundles, held } = await admit(call.metadata);
        const first = await bundles.current();
        const push = (): unknown => call.writable && call.write({ bundles: asJwkSets(bundles.get() ?? first, held) });
        if (call.cancelled) return;
        call.on('close', bundles.watch(push));
        push();
      } catch (error) {
        call.emit('error', statusOf(error));
      }
    },
  };
}
