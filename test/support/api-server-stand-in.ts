import { generateKeyPairSync, randomUUID, sign } from 'node:crypto';
import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { kubeconfigOf, servingPair } from './cluster.js';
import { scratch } from './directory.js';

// For the faults that a real API server cannot be made to show: throttling, silence, and answers that are wrong.

export interface Exchange {
  url: URL;
  request: IncomingMessage;
  response: ServerResponse;
  body: string;
  reply(status: number, body: unknown): void;
}

let pair: ReturnType<typeof servingPair> | undefined;

/** An HTTPS server that lasts for one test. */
export async function startStandIn(handle: (exchange: Exchange) => unknown) {
  pair ??= servingPair();
  const { ca, serving } = pair;
  const seen = { exchanges: [] as Exchange[], connections: 0 };
  const server = createServer(serving, async (request, response) => {
    const reply = (status: number, body: unknown) => void response.writeHead(status).end(JSON.stringify(body));
    const exchange = { url: new URL(request.url ?? '', url), request, response, body: await text(request), reply };
    seen.exchanges.push(exchange);
    handle(exchange);
  });
  server.on('connection', () => seen.connections++);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const url = `https://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const kubeconfig = join(scratch({ kubeconfig: kubeconfigOf(url, ca.cert, 'own-token') }), 'kubeconfig');
  return { url, ca: ca.cert, kubeconfig, seen };
}

export const ISSUER = 'https://kubernetes.default.svc.cluster.local';

/** Makes tokens as a cluster does. */
export function tokenSigner(kid: string = randomUUID()) {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const encode = (part: object) => Buffer.from(JSON.stringify(part)).toString('base64url');
  return {
    kid,
    jwk: { ...publicKey.export({ format: 'jwk' }), kid, alg: 'ES256' },
    token(account = 'web', claims: object = {}) {
      const signed = `${encode({ alg: 'ES256', kid })}.${encode({
        iss: ISSUER,
        sub: `system:serviceaccount:demo:${account}`,
        aud: ['istio-ca'],
        exp: Math.floor(Date.now() / 1000) + 3600,
        jti: randomUUID(),
        'kubernetes.io': { namespace: 'demo', serviceaccount: { name: account, uid: account } },
        ...claims,
      })}`;
      const signature = sign('sha256', Buffer.from(signed), { key: privateKey, dsaEncoding: 'ieee-p1363' });
      return `${signed}.${signature.toString('base64url')}`;
    },
  };
}
