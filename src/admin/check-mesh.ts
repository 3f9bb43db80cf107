import { type AuthorityRecord, anchorsOf, generationsOf } from '../ca/record.js';
import { ISTIOD_TLS } from '../istio/controllers/istiod-names.js';
import { missingRoots } from '../istio/missing-roots.js';
import { type Istiod, listIstiods, podsUsingIstiod } from '../istio/pods.js';
import { surveyClusters } from '../istio/remote-clusters.js';
import type { KubernetesContext } from '../kubernetes/context.js';
import { type SecretObject, secretPath } from '../kubernetes/secrets.js';
import { explain } from '../runtime/errors.js';
import type { Finding } from '../runtime/health.js';
import { someOf } from '../runtime/some-of.js';
import { MINUTE } from '../runtime/time.js';
import type { Using } from './context.js';

type MeshContext = Using<'config'> & KubernetesContext;
type Verdict = Omit<Finding, 'name'>;

/** How long a kubelet may take to put a new Secret into a volume that it has already set up. */
const KUBELET_DELAY = 2 * MINUTE;

const ok = (detail: string): Verdict => ({ result: 'ok', detail });
const warning = (detail: string): Verdict => ({ result: 'warning', detail });
const failed = (detail: string): Verdict => ({ result: 'failed', detail });

/** Whether the mesh has what the controllers write, and whether it can do without istiod's CA. */
export async function checkMesh(context: MeshContext, record: AuthorityRecord | undefined): Promise<Finding[]> {
  const { istioNamespace, rootConfigMap, clusterTrustBundle, istiodTls } = context.config.controllers;
  const findings: Finding[] = [];
  const publishes = rootConfigMap.enabled || clusterTrustBundle.enabled;
  if (!record || !(publishes || istiodTls.enabled)) return findings;

  const roots = publishes ? await checkRoots(context, record) : undefined;
  if (roots) findings.push({ name: 'roots', ...roots });
  try {
    const istiods = await listIstiods(await context.kubernetes(), istioNamespace);
    if (istiodTls.enabled) findings.push({ name: 'istiod', ...(await checkIstiods(context, istiods)) });
    findings.push({ name: 'takeover', ...(await checkTakeover(context, istiods, roots)) });
  } catch (error) {
    findings.push({ name: 'istiod', ...warning(`not checked, and nor are the proxies: ${explain(error)}`) });
  }
  return findings;
}

async function checkRoots(context: MeshContext, record: AuthorityRecord): Promise<Verdict> {
  const { rootConfigMap } = context.config.controllers;
  const needed = record.phase === 'publishing' ? generationsOf(record) : [record.current];
  const missing = await missingRoots(context.config, context, needed.flatMap(anchorsOf));
  if (missing.length > 0) return warning(missing.join('; '));
  const where = rootConfigMap.enabled ? 'every namespace' : 'the ClusterTrustBundle';
  return ok(`${where}${rootConfigMap.remoteClusters ? ' of every cluster' : ''} has the root`);
}

/** istiod looks for its certificate only as it starts. Without one it is Ready, and has no TLS port. */
async function checkIstiods({ config, kubernetes }: MeshContext, istiods: readonly Istiod[]): Promise<Verdict> {
  const { istioNamespace: namespace } = config.controllers;
  const secret = await (await kubernetes()).get<SecretObject>(secretPath(namespace, ISTIOD_TLS));
  const createdAt = secret ? Date.parse(secret.metadata.creationTimestamp ?? '') : Infinity;
  const startedEarly = (margin: number): string[] =>
    istiods
      .filter(({ signs, requiresCertificate }) => !signs && !requiresCertificate)
      .filter(
        ({ startedAt = Infinity, mountedAt = startedAt }) => mountedAt < createdAt && startedAt < createdAt + margin,
      )
      .map(({ name }) => name);

  const name = `Secret ${namespace}/${ISTIOD_TLS}`;
  const restart = `\`kubectl -n ${namespace} rollout restart deployment -l app=istiod\``;
  const [surely, perhaps] = [startedEarly(0), startedEarly(KUBELET_DELAY)];
  if (surely.length > 0) {
    const when = secret ? '' : 'once the controllers have written it, ';
    return failed(`${someOf(surely)} started before ${name} existed, and so serves no proxy; ${when}run ${restart}`);
  }
  if (perhaps.length > 0) {
    return warning(`${someOf(perhaps)} may have started before ${name} reached its volume; to be sure, run ${restart}`);
  }
  return secret ? ok(`no istiod is running without ${name}`) : warning(`${name} has not been written yet`);
}

async function checkTakeover(context: MeshContext, istiods: readonly Istiod[], roots?: Verdict): Promise<Verdict> {
  const { verifiers, controllers, server } = context.config;
  const otherHosts = controllers.istiodTls.names.filter((host) => !server.names.includes(host));
  let stranded = false;
  const remote = controllers.rootConfigMap.remoteClusters;
  const users = await surveyClusters({ verifiers, remote }, context, async (cluster) => {
    const pods = await podsUsingIstiod(cluster, otherHosts);
    stranded ||= pods.length > 0;
    const count = pods.length === 1 ? '1 proxy still uses' : `${pods.length} proxies still use`;
    return pods.length > 0 ? [`${count} istiod's CA: ${someOf(pods)}`] : [];
  });

  if (istiods.length > 0 && istiods.every(({ signs }) => !signs)) {
    if (stranded) return failed(`istiod's CA is off, so restart these or they cannot renew: ${users.join('; ')}`);
    // No warning, since the chart takes away the right to list every pod when the takeover is over.
    const unseen = `; not every proxy was checked: ${users.join('; ')}`;
    return ok(`done: istiod's CA is off${users.length > 0 ? unseen : ', and no proxy uses it'}`);
  }
  const reasons = [...users, ...(roots && roots.result !== 'ok' ? ['the root is not everywhere'] : [])];
  if (reasons.length > 0) return warning(`cannot go on yet: ${reasons.join('; ')}`);
  return ok(
    istiods.length > 0 ? "can go on: no proxy uses istiod's CA" : 'no istiod is running, and no proxy uses its CA',
  );
}
