import { once } from 'node:events';
import { type ClientHttp2Session, connect } from 'node:http2';
import { IstioCertificateRequest, IstioCertificateResponse } from '../../src/generated/istio/v1/auth/ca.js';
import { craftCsr } from './pki.js';

// gRPC spoken over plain HTTP/2, to see exactly what is on the wire and to send what a gRPC library would not.

const CREATE_CERTIFICATE = '/istio.v1.auth.IstioCertificateService/CreateCertificate';

/** A connection, which ends when the CA stops. */
export async function dial(ca: { address: string; text(path: string): Promise<string> }, tls: object = {}) {
  const session = connect(`https://${ca.address}`, {
    ca: await ca.text('/bundle.pem'),
    servername: 'localhost',
    ...tls,
  });
  await once(session, 'connect');
  return session.on('error', () => {});
}

/** With `held`, the call is opened at once but its message waits for that. */
export async function unary(
  session: ClientHttp2Session,
  path: string,
  message: Uint8Array,
  headers: object = {},
  held?: Promise<void>,
) {
  const stream = session.request({
    ':method': 'POST',
    ':path': path,
    'content-type': 'application/grpc',
    te: 'trailers',
    ...headers,
  });
  const fields: Record<string, string> = {};
  for (const event of ['response', 'trailers']) stream.on(event, (received) => Object.assign(fields, received));
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(message.length, 1);
  Promise.resolve(held).then(() => stream.end(Buffer.concat([prefix, message])));
  const body = Buffer.concat(await stream.toArray());
  return {
    code: Number(fields['grpc-status']),
    details: decodeURIComponent(fields['grpc-message'] ?? ''),
    reason: fields['castellan-reason'],
    requestId: fields['castellan-request-id'],
    message: body.subarray(prefix.length),
  };
}

export const bearer = (token: string) => ({ authorization: `Bearer ${token}` });

export async function createCertificate(
  session: ClientHttp2Session,
  request: Partial<IstioCertificateRequest> = {},
  headers: object = bearer('web-token'),
  held?: Promise<void>,
) {
  const fields = { csr: craftCsr({}), validityDuration: '0', metadata: undefined, ...request };
  const reply = await unary(
    session,
    CREATE_CERTIFICATE,
    IstioCertificateRequest.encode(fields).finish(),
    headers,
    held,
  );
  return { ...reply, certChain: IstioCertificateResponse.decode(reply.message).certChain };
}

export async function health(session: ClientHttp2Session) {
  const { message } = await unary(session, '/grpc.health.v1.Health/Check', Buffer.alloc(0));
  return ['UNKNOWN', 'SERVING', 'NOT_SERVING'][message[1] ?? 0];
}
