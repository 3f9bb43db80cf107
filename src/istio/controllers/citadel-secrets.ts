import { hasStatus } from '../../kubernetes/error.js';
import { inform } from '../../kubernetes/informer.js';
import { apiPath, type KubernetesObject } from '../../kubernetes/objects.js';
import { type SecretObject, secretPath } from '../../kubernetes/secrets.js';
import { parseSpiffeId } from '../../pki/spiffe-id.js';
import { inSlices } from '../../runtime/slices.js';
import { type Controller, controllerOf, type Repairs } from './controller.js';
import { type Holding, holdingOf, type IssuingContext, isCurrent, reissue } from './leaf-secret.js';
import { type Labels, watchNamespaces } from './namespaces.js';
import type { ControllerSettings } from './settings.js';

const TOPIC = 'controllers.citadel-secrets';
const TYPE = 'istio.io/key-and-cert';
const PREFIX = 'istio.';
const LAYOUT = { key: 'key.pem', chain: 'cert-chain.pem', roots: 'root-cert.pem' };

interface OwnedSecret extends SecretObject {
  readonly metadata: SecretObject['metadata'] & { readonly ownerReferences?: readonly { readonly uid: string }[] };
}

interface Held {
  readonly holding: Holding;
  /** The UID of the account that it was made for. */
  readonly owner?: string;
}

/** Citadel's rule. An override is read as Go reads a boolean, and one that is neither true nor false is passed over. */
export function isEnabled(labels: Labels, { istioNamespace, citadelSecrets }: ControllerSettings): boolean {
  const { 'ca.istio.io/override': override = '', 'ca.istio.io/env': env } = labels;
  if (/^(1|t|true)$/i.test(override)) return true;
  if (/^(0|f|false)$/i.test(override)) return false;
  return env === undefined ? citadelSecrets.enableNamespacesByDefault : env === istioNamespace;
}

/** Keeps a Secret `istio.<account>` for each service account of the enabled namespaces. Others are not touched. */
export function citadelController(settings: ControllerSettings, context: IssuingContext): Controller {
  const { cluster, authority, trustDomain } = context;
  const idOf = (namespace: string, account: string): string => `spiffe://${trustDomain}/ns/${namespace}/sa/${account}`;

  const namespaces = watchNamespaces(context, TOPIC, (_, labels) => isEnabled(labels, settings));
  const accounts = inform(
    cluster,
    { path: '/api/v1/serviceaccounts', metadataOnly: true, topic: `${TOPIC}.accounts`, map: uidOf },
    context,
  );
  const secrets = inform(
    cluster,
    { path: '/api/v1/secrets', query: { fieldSelector: `type=${TYPE}` }, topic: `${TOPIC}.watch`, map: heldIn },
    context,
  );

  function suits(held: Held | undefined, uid: string, id: string): boolean {
    return held?.owner === uid && isCurrent(held.holding, [id], context);
  }

  async function repair(namespace: string, account: string): Promise<void> {
    const name = PREFIX + account;
    // In this order, a Secret is never deleted for an account that was made between the two reads.
    const found = await cluster.get<OwnedSecret>(secretPath(namespace, name));
    const owner = await cluster.get<KubernetesObject>(
      apiPath`/api/v1/namespaces/${namespace}/serviceaccounts/${account}`,
    );
    if (found && found.type !== TYPE) throw new Error(`it is a Secret of type ${found.type}, so not ours; rename it`);
    if (!owner) return found && remove(namespace, found);

    const uid = uidOf(owner);
    const id = parseSpiffeId(idOf(namespace, account));
    if (suits(found && heldIn(found), uid, id)) return;
    const wanted = {
      namespace,
      name,
      type: TYPE,
      layout: LAYOUT,
      id,
      hosts: [],
      keyType: settings.citadelSecrets.keyType,
      principal: 'citadel-secrets',
      annotations: { 'istio.io/service-account.name': account },
      ownerReferences: [{ apiVersion: 'v1', kind: 'ServiceAccount', name: account, uid }],
    };
    await reissue(wanted, found, context);
  }

  async function remove(namespace: string, { metadata: { name, resourceVersion } }: SecretObject): Promise<void> {
    try {
      await cluster.request('DELETE', secretPath(namespace, name), { body: { preconditions: { resourceVersion } } });
    } catch (error) {
      // The garbage collector is after it too.
      if (!hasStatus(error, 404)) throw error;
    }
  }

  async function repairs(): Promise<Repairs> {
    const due: Repairs = new Map();
    for await (const [key, uid] of inSlices(accounts.items)) {
      const [namespace = '', account = ''] = key.split('/');
      const secret = `${namespace}/${PREFIX}${account}`;
      if (namespaces.items.has(namespace) && !suits(secrets.items.get(secret), uid, idOf(namespace, account)))
        due.set(secret, () => repair(namespace, account));
    }
    for await (const key of inSlices(secrets.items.keys())) {
      const [namespace = '', name = ''] = key.split('/');
      const account = name.slice(PREFIX.length);
      if (namespaces.items.has(namespace) && !accounts.items.has(`${namespace}/${account}`))
        due.set(key, () => repair(namespace, account));
    }
    return due;
  }

  const informers = [namespaces, accounts, secrets];
  return controllerOf({ topic: TOPIC, informers, basis: () => authority.view().trust, repairs }, context);
}

function uidOf({ metadata }: KubernetesObject): string {
  return metadata.uid;
}

function heldIn(secret: OwnedSecret): Held | undefined {
  const { name, ownerReferences } = secret.metadata;
  return name.startsWith(PREFIX) ? { holding: holdingOf(secret, LAYOUT), owner: ownerReferences?.[0]?.uid } : undefined;
}
