import type { ServerDuplexStream } from '@grpc/grpc-js';
import type { DeltaDiscoveryRequest, DeltaDiscoveryResponse } from '../../generated/envoy/service/secret/v3/sds.js';
import { resourceOf, SECRET_TYPE, versionOf } from './resources.js';
import { type SdsContext, subscribe } from './subscription.js';

/** Incremental SDS: each secret has a version of its own, and only those that the proxy lacks are sent. */
export function deltaSecrets(
  call: ServerDuplexStream<DeltaDiscoveryRequest, DeltaDiscoveryResponse>,
  sds: SdsContext,
): void {
  const subscription = subscribe(call, sds, push);
  /** The version that the proxy has, by name. */
  const held = new Map<string, string>();
  let responses = 0;

  function push(): void {
    const federated = sds.federated.get();
    const resources = subscription.ready().flatMap((secret) => {
      const [name, version] = [secret.name, versionOf([secret], federated)];
      return held.get(name) === version ? [] : [{ name, version, resource: resourceOf(secret, federated) }];
    });
    if (resources.length === 0) return;
    for (const { name, version } of resources) held.set(name, version);
    call.write({ resources, typeUrl: SECRET_TYPE, nonce: String(++responses) });
  }

  call.on('data', (request: DeltaDiscoveryRequest) => {
    const { resourceNamesSubscribe: added, resourceNamesUnsubscribe, initialResourceVersions } = request;
    // An acknowledgement, or a rejection, names nothing and gets no answer.
    if (!subscription.admit(request) || added.length + resourceNamesUnsubscribe.length === 0) return;
    const dropped = new Set(resourceNamesUnsubscribe);
    subscription.want([...subscription.names().filter((name) => !dropped.has(name)), ...added]);
    // A proxy that subscribes again may have lost the secret, unless it says which version it has.
    for (const name of [...dropped, ...added]) held.delete(name);
    for (const name of subscription.names()) {
      const version = initialResourceVersions[name];
      if (version) held.set(name, version);
    }
    push();
  });
}
