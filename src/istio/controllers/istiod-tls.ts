import { inform } from '../../kubernetes/informer.js';
import { type SecretObject, secretPath, secretsPath } from '../../kubernetes/secrets.js';
import { type Controller, controllerOf, type Repairs } from './controller.js';
import { istiodNames } from './istiod-names.js';
import { type Holding, holdingOf, type IssuingContext, isCurrent, type LeafSecret, reissue } from './leaf-secret.js';
import type { ControllerSettings } from './settings.js';

const NAME = 'istiod-tls';
const TOPIC = 'controllers.istiod-tls';
const LAYOUT = { key: 'tls.key', chain: 'tls.crt', roots: 'ca.crt' };

/** Keeps the serving certificate that istiod's chart mounts, and that istiod needs once its own CA is off. */
export function istiodTlsController(settings: ControllerSettings, context: IssuingContext): Controller {
  const { cluster, authority, trustDomain } = context;
  const namespace = settings.istioNamespace;
  const { id, hosts } = istiodNames(settings, trustDomain);
  const wanted: LeafSecret = {
    namespace,
    name: NAME,
    type: 'kubernetes.io/tls',
    layout: LAYOUT,
    id,
    hosts,
    keyType: 'P-256',
    principal: NAME,
    crossSigned: true,
  };
  const map = (secret: SecretObject): Holding => holdingOf(secret, LAYOUT);
  const query = { fieldSelector: `metadata.name=${NAME}` };
  const secrets = inform(cluster, { path: secretsPath(namespace), query, topic: `${TOPIC}.watch`, map }, context);

  async function renew(): Promise<void> {
    const found = await cluster.get<SecretObject>(secretPath(namespace, NAME));
    if (!isCurrent(found && map(found), [id, ...hosts], context)) await reissue(wanted, found, context);
  }

  function repairs(): Repairs {
    const key = `${namespace}/${NAME}`;
    return new Map(isCurrent(secrets.items.get(key), [id, ...hosts], context) ? [] : [[key, renew]]);
  }

  return controllerOf({ topic: TOPIC, informers: [secrets], basis: () => authority.view().trust, repairs }, context);
}
