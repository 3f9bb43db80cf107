import { inform } from '../../kubernetes/informer.js';
import { type SecretObject, secretPath, secretsPath } from '../../kubernetes/secrets.js';
import { type Controller, controllerOf, type Repairs } from './controller.js';
import { istiodNames, ISTIOD_TLS as NAME } from './istiod-names.js';
import { watchRevisions } from './istiod-revisions.js';
import { type Holding, holdingOf, type IssuingContext, isCurrent, type LeafSecret, reissue } from './leaf-secret.js';
import type { ControllerSettings } from './settings.js';

const TOPIC = 'controllers.istiod-tls';
const LAYOUT = { key: 'tls.key', chain: 'tls.crt', roots: 'ca.crt' };

/** Keeps the serving certificate that istiod's chart mounts, and that istiod needs once its own CA is off. */
export function istiodTlsController(settings: ControllerSettings, context: IssuingContext): Controller {
  const { cluster, authority, trustDomain } = context;
  const namespace = settings.istioNamespace;
  const { id, revisionHost } = istiodNames(settings, trustDomain);
  const wanted: Omit<LeafSecret, 'hosts'> = {
    namespace,
    name: NAME,
    type: 'kubernetes.io/tls',
    layout: LAYOUT,
    id,
    keyType: 'P-256',
    principal: NAME,
    crossSigned: true,
  };
  const map = (secret: SecretObject): Holding => holdingOf(secret, LAYOUT);
  const query = { fieldSelector: `metadata.name=${NAME}` };
  const secrets = inform(cluster, { path: secretsPath(namespace), query, topic: `${TOPIC}.watch`, map }, context);
  const revisions = watchRevisions(namespace, `${TOPIC}.revisions`, context);

  /** A revision loses its name only when it is known to be gone. */
  function hostsFor(holding: Holding | undefined): string[] {
    const held = revisions.inDoubt() ? (holding?.leaf?.names.split(',') ?? []) : [];
    const kept = held.flatMap((name) => revisionHost.exec(name)?.[1] ?? []);
    return istiodNames(settings, trustDomain, [...revisions.items.values(), ...kept]).hosts;
  }
  const isGood = (holding: Holding | undefined): boolean => isCurrent(holding, [id, ...hostsFor(holding)], context);

  async function renew(): Promise<void> {
    const found = await cluster.get<SecretObject>(secretPath(namespace, NAME));
    const holding = found && map(found);
    if (!isGood(holding)) await reissue({ ...wanted, hosts: hostsFor(holding) }, found, context);
  }

  function repairs(): Repairs {
    const key = `${namespace}/${NAME}`;
    return new Map(isGood(secrets.items.get(key)) ? [] : [[key, renew]]);
  }

  const basis = () => authority.view().trust;
  return controllerOf({ topic: TOPIC, informers: [secrets, revisions], basis, repairs }, context);
}
