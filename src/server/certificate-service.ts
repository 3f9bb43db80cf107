import { Metadata, type ServerUnaryCall, type StatusObject } from '@grpc/grpc-js';
import type { IstioCertificateRequest, IstioCertificateServiceServer } from '../generated/istio/v1/auth/ca.js';
import { newRequestId } from '../issuance/decision.js';
import type { CertificateRequest, Pipeline } from '../issuance/pipeline.js';
import { REASON_TRAILER, REQUEST_ID_TRAILER, STATUS_OF } from '../protocol/grpc-status.js';
import type { Refusal } from '../runtime/errors.js';
import { SECOND } from '../runtime/time.js';
import type { Credentials } from '../verifiers/verifier.js';
import type { TlsListener } from './tls-listener.js';

type Call = ServerUnaryCall<IstioCertificateRequest, unknown>;
type Peers = Pick<TlsListener, 'certificatesOf'>;

/** Istio's CreateCertificate: from the wire to the pipeline and back. */
export function certificateService(pipeline: Pipeline, peers: Peers): IstioCertificateServiceServer {
  return {
    createCertificate(call, reply) {
      const requestId = newRequestId();
      pipeline.request(requestId, requestOf(call, peers)).then(
        // Clients read one certificate from each element but the last, and all their roots from the last.
        ({ chain, trust }) => reply(null, { certChain: [...chain, trust.rootsPem] }),
        (refusal: Refusal) => reply(statusOf(refusal, requestId)),
      );
    },
  };
}

function requestOf(call: Call, peers: Peers): CertificateRequest {
  const { csr, validityDuration, metadata } = call.request;
  // As with istiod, an empty string or a value of another type counts as absent.
  const text = (value: unknown): string | undefined => (typeof value === 'string' && value !== '' ? value : undefined);
  return {
    credentials: credentialsOf(call, peers),
    csr,
    ttl: Math.max(0, Number(validityDuration)) * SECOND,
    impersonate: text(metadata?.ImpersonatedIdentity),
    certSigner: text(metadata?.CertSigner),
    cancelled: () => call.cancelled,
  };
}

export function credentialsOf(call: ServerUnaryCall<unknown, unknown>, peers: Peers): Credentials {
  const peer = call.getPeer();
  function header(name: string): string | undefined {
    const [value] = call.metadata.get(name);
    return typeof value === 'string' ? value : undefined;
  }
  const authorization = header('authorization') ?? '';
  return {
    token: (/^bearer /i.test(authorization) && authorization.slice('bearer '.length).trim()) || undefined,
    address: peer.replace(/:\d+$/, ''),
    connection: peer,
    header,
    certificates: peers.certificatesOf(peer),
    cancelled: () => call.cancelled,
  };
}

export function statusOf({ kind, reason, message }: Refusal, requestId: string): StatusObject {
  const metadata = new Metadata();
  metadata.set(REASON_TRAILER, reason.replace(/[^\w.-]/g, '_'));
  metadata.set(REQUEST_ID_TRAILER, requestId);
  // grpc-js percent-encodes the text, and throws on half a surrogate pair.
  const details = Buffer.from(`${reason}: ${message} (request ${requestId})`).toString();
  return { code: STATUS_OF[kind], details, metadata };
}
