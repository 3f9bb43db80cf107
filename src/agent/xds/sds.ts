import type { ServerDuplexStream } from '@grpc/grpc-js';
import type {
  DiscoveryRequest,
  DiscoveryResponse,
  SecretDiscoveryServiceServer,
} from '../../generated/envoy/service/secret/v3/sds.js';
import type { Log } from '../../runtime/log.js';
import type { FederatedRoots } from '../identity/federated.js';
import type { Feed } from '../identity/feed.js';
import { deltaSecrets } from './delta.js';
import { resourceOf, SECRET_TYPE, versionOf } from './resources.js';
import type { SdsSecret } from './secrets.js';
import { type SdsClient, type SdsContext, subscribe } from './subscription.js';
import { secretNamed } from './trust-domains.js';

export interface Sds {
  readonly service: SecretDiscoveryServiceServer;
  readonly clients: ReadonlySet<Readonly<SdsClient>>;
}

/** Envoy's secret discovery. A request for a secret that is not there yet waits. */
export function createSds(
  secrets: readonly SdsSecret[],
  log: Log,
  federated: Feed<FederatedRoots>,
  findFiles: SdsContext['find'],
): Sds {
  let connections = 0;
  const sds: SdsContext = {
    federated,
    log,
    clients: new Set(),
    known: secrets.map(({ name }) => name),
    find: (name) => secretNamed(secrets, name) ?? findFiles(name),
    nextConnection: () => ++connections,
  };
  return {
    service: { streamSecrets: (call) => streamSecrets(call, sds), deltaSecrets: (call) => deltaSecrets(call, sds) },
    clients: sds.clients,
  };
}

/** State-of-the-world SDS: each response holds every wanted secret that has a value. */
function streamSecrets(call: ServerDuplexStream<DiscoveryRequest, DiscoveryResponse>, sds: SdsContext): void {
  const subscription = subscribe(call, sds, push);
  let asked: string | undefined;
  let sent: string | undefined;
  let responses = 0;

  function push(): void {
    const [ready, federated] = [subscription.ready(), sds.federated.get()];
    const versionInfo = versionOf(ready, federated);
    if (ready.length === 0 || versionInfo === sent) return;
    sent = versionInfo;
    const resources = ready.map((secret) => resourceOf(secret, federated));
    call.write({ versionInfo, resources, typeUrl: SECRET_TYPE, nonce: String(++responses) });
  }

  call.on('data', (request: DiscoveryRequest) => {
    // An acknowledgement, or a rejection, names the same resources again and gets no answer.
    const names = JSON.stringify(request.resourceNames.toSorted());
    if (!subscription.admit(request) || names === asked) return;
    asked = names;
    sent = undefined;
    subscription.want(request.resourceNames);
    push();
  });
}
