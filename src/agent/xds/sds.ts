import { createHash } from 'node:crypto';
import { type ServerDuplexStream, status } from '@grpc/grpc-js';
import {
  type DiscoveryRequest,
  type DiscoveryResponse,
  Secret,
  type SecretDiscoveryServiceServer,
} from '../../generated/envoy/service/secret/v3/sds.js';
import { writeCertificates } from '../../pki/certificate.js';
import { writePrivateKey } from '../../pki/signer.js';
import type { Log } from '../../runtime/log.js';
import type { FederatedRoots } from '../identity/federated.js';
import { type Feed, newFeed } from '../identity/feed.js';
import { certificatesOf, crlsOf, type SdsSecret } from './secrets.js';
import { bundlesOf, secretNamed, spiffeValidation } from './trust-domains.js';

export const SECRET_TYPE = 'type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret';

/** An open stream, and what it has asked for. */
export interface SdsClient {
  readonly connection: number;
  proxy: string;
  wanted: readonly SdsSecret[];
}

export interface Sds {
  readonly service: SecretDiscoveryServiceServer;
  readonly clients: ReadonlySet<Readonly<SdsClient>>;
}

/** Envoy's secret discovery, in its state-of-the-world form. A request for a secret that is not there yet waits. */
export function createSds(secrets: readonly SdsSecret[], log: Log, federated: Feed<FederatedRoots> = newFeed()): Sds {
  const clients = new Set<SdsClient>();
  let connections = 0;

  function streamSecrets(call: ServerDuplexStream<DiscoveryRequest, DiscoveryResponse>): void {
    const client: SdsClient = { connection: ++connections, proxy: '', wanted: [] };
    let asked: string | undefined;
    let sent: string | undefined;
    let responses = 0;

    function push(): void {
      const ready = client.wanted.filter((secret) => certificatesOf(secret).length > 0);
      const versionInfo = versionOf(ready, federated.get());
      if (ready.length === 0 || versionInfo === sent || !call.writable) return;
      sent = versionInfo;
      const resources = ready.map((secret) => ({ typeUrl: SECRET_TYPE, value: encode(secret, federated.get()) }));
      call.write({ versionInfo, resources, typeUrl: SECRET_TYPE, nonce: String(++responses) });
    }

    call.on('data', ({ node, resourceNames, typeUrl, errorDetail }: DiscoveryRequest) => {
      if (typeUrl !== '' && typeUrl !== SECRET_TYPE)
        return void call.emit('error', { code: status.INVALID_ARGUMENT, details: `only ${SECRET_TYPE} is served` });
      client.proxy ||= node?.id ?? '';
      const { proxy } = client;
      if (errorDetail) log.error({ proxy, resourceNames, cause: errorDetail.message }, 'the proxy rejected a secret');
      // An acknowledgement, or a rejection, names the same resources again and gets no answer.
      const names = JSON.stringify(resourceNames.toSorted());
      if (names === asked) return;
      asked = names;
      sent = undefined;
      client.wanted = [...new Set(resourceNames)].flatMap((name) => secretNamed(secrets, name) ?? []);
      const unknown = resourceNames.filter((wanted) => !secretNamed(secrets, wanted));
      if (unknown.length > 0)
        log.warn({ proxy, unknown, known: secrets.map(({ name }) => name) }, 'the proxy asked for an unknown secret');
      push();
    });

    clients.add(client);
    const watches = [federated, ...secrets.map(({ feed }) => feed)].map((feed) => feed.watch(push));
    call.on('end', () => call.end());
    call.on('close', () => {
      clients.delete(client);
      for (const unwatch of watches) unwatch();
    });
  }

  return { service: { streamSecrets }, clients };
}

/** From the certificates and CRLs alone: Envoy shows the version on its admin pages. */
function versionOf(secrets: readonly SdsSecret[], federated?: FederatedRoots): string {
  const contents = secrets.map((secret) => [
    secret.name,
    certificatesOf(secret).map(({ fingerprint }) => fingerprint),
    crlsOf(secret),
    ...bundlesOf(secret, federated),
  ]);
  return createHash('sha256').update(JSON.stringify(contents)).digest('hex').slice(0, 16);
}

function encode(secret: SdsSecret, federated?: FederatedRoots): Buffer {
  const { name, part, feed } = secret;
  const inline = (pem: string) => ({ inlineBytes: Buffer.from(pem) });
  const certificates = inline(writeCertificates(certificatesOf(secret)));
  const key = feed.get()?.key;
  const crls = crlsOf(secret);
  const validationContext = secret.domains
    ? spiffeValidation(bundlesOf(secret, federated))
    : { trustedCa: certificates, crl: crls ? inline(crls) : undefined, customValidatorConfig: undefined };
  const message: Secret =
    part === 'roots'
      ? { name, validationContext }
      : { name, tlsCertificate: { certificateChain: certificates, privateKey: key && inline(writePrivateKey(key)) } };
  return Buffer.from(Secret.encode(message).finish());
}
