import { type handleServerStreamingCall, status } from '@grpc/grpc-js';
import type { Svid } from '../../client/svid.js';
import type { SpiffeWorkloadAPIServer } from '../../generated/spiffe/workload.js';
import type { Certificate } from '../../pki/certificate.js';
import type { Crl } from '../../pki/crl.js';
import { trustDomainOf } from '../../pki/spiffe-id.js';
import type { Clock } from '../../runtime/time.js';
import type { FederatedRoots } from '../identity/federated.js';
import type { Feed } from '../identity/feed.js';
import { hasExpired } from '../identity/validity.js';
import { refusalOfCall } from './admission.js';
import { type JwtSupply, jwtCalls } from './jwt.js';

const concatenated = (certificates: readonly Certificate[]): Buffer =>
  Buffer.concat(certificates.map(({ der }) => der));

/** The SPIFFE Workload API. Each message of a stream is the whole state, and one is sent at each change. */
export function createWorkloadApi(
  identity: Feed<Svid>,
  federated: Feed<FederatedRoots>,
  crls: Feed<readonly Crl[]>,
  jwt: JwtSupply | undefined,
  clock: Clock,
): SpiffeWorkloadAPIServer {
  const crlsAsDer = (): Buffer[] => (crls.get() ?? []).map(({ der }) => der);

  function foreignBundles({ id }: Svid): Record<string, Buffer> {
    const others = [...(federated.get() ?? [])].filter(([name]) => name !== trustDomainOf(id));
    return Object.fromEntries(others.map(([name, roots]) => [`spiffe://${name}`, concatenated(roots)]));
  }

  /** `responseFor` gives nothing for an SVID that has expired. The call then ends, and clients try again. */
  function streamOf<Request, Response>(
    responseFor: (svid: Svid) => Response | undefined,
  ): handleServerStreamingCall<Request, Response> {
    return (call) => {
      const refuse = (code: status, details: string): void => void call.emit('error', { code, details });
      const refused = refusalOfCall(call.metadata, identity.get());
      if (refused) return refuse(refused.code, refused.details);

      function push(): void {
        const svid = identity.get();
        if (!svid || !call.writable) return;
        const response = responseFor(svid);
        if (response) call.write(response);
        else refuse(status.UNAVAILABLE, "the agent's certificate has expired, and it has not got a new one yet");
      }
      for (const feed of [identity, federated, crls]) call.on('close', feed.watch(push));
      push();
    };
  }

  return {
    ...jwtCalls(identity, jwt, clock),
    fetchX509Svid: streamOf((svid) =>
      hasExpired(svid, clock())
        ? undefined
        : {
            svids: [
              {
                spiffeId: svid.id,
                x509Svid: concatenated(svid.chain),
                x509SvidKey: svid.key.export({ type: 'pkcs8', format: 'der' }),
                bundle: concatenated(svid.roots),
              },
            ],
            crl: crlsAsDer(),
            federatedBundles: foreignBundles(svid),
          },
    ),
    fetchX509Bundles: streamOf((svid) => ({
      crl: crlsAsDer(),
      bundles: { ...foreignBundles(svid), [`spiffe://${trustDomainOf(svid.id)}`]: concatenated(svid.roots) },
    })),
  };
}
