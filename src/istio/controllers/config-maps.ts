import { type ConfigMapObject, configMapPath, configMapsPath } from '../../kubernetes/config-maps.js';
import { inform } from '../../kubernetes/informer.js';
import { MANAGED_BY } from '../../kubernetes/secrets.js';
import { inSlices } from '../../runtime/slices.js';
import { SKIPPED_NAMESPACES } from '../root-config-map.js';
import { type Controller, type ControllerContext, controllerOf, type Repairs, topicOf } from './controller.js';
import { watchNamespaces } from './namespaces.js';

/** One file that every namespace of the mesh is given. */
export interface Publication {
  /** The ConfigMap's name. */
  readonly name: string;
  readonly key: string;
  /** What the file should hold now. While it is undefined, a missing file is made empty, and any other is left alone. */
  text(): string | undefined;
  /** Puts text that was found into the form that `text` gives, so that what only differs in form is left alone. */
  normalise?(found: string): string;
}

/** The file as it was found, and normalised. */
interface Copy {
  readonly found: string;
  readonly content: string;
}

/** While a change spreads, old and new texts are read in turn. */
const RECENT_COPIES = 4;

/** Keeps a ConfigMap in every selected namespace. It leaves other keys as they are, and deletes nothing. */
export function configMapController(
  { name, key, text, normalise = (found) => found }: Publication,
  namespaceSelector: string | undefined,
  context: ControllerContext,
): Controller {
  const { cluster } = context;
  const topic = topicOf(context, name);
  // Nearly all copies are alike, so they share one parse and one `Copy`.
  let recent: Copy[] = [];
  function copyIn({ data }: ConfigMapObject): Copy | undefined {
    const found = data?.[key];
    if (found === undefined) return undefined;
    const copy = recent.find((known) => known.found === found) ?? { found, content: normalise(found) };
    recent = [copy, ...recent.filter((other) => other !== copy)].slice(0, RECENT_COPIES);
    return copy;
  }

  const namespaces = watchNamespaces(
    context,
    topic,
    (namespace) => !SKIPPED_NAMESPACES.includes(namespace),
    namespaceSelector,
  );
  const query = { fieldSelector: `metadata.name=${name}` };
  const copies = inform(cluster, { path: '/api/v1/configmaps', query, topic: `${topic}.watch`, map: copyIn }, context);

  async function write(namespace: string): Promise<void> {
    const found = await cluster.get<ConfigMapObject>(configMapPath(namespace, name));
    const content = found && copyIn(found)?.content;
    const wanted = text() ?? content ?? '';
    if (content === wanted) return;
    const labels = { ...MANAGED_BY, ...found?.metadata.labels, 'istio.io/config': 'true' };
    const body = { ...found, metadata: { ...found?.metadata, name, labels }, data: { ...found?.data, [key]: wanted } };
    if (found) await cluster.request('PUT', configMapPath(namespace, name), { body });
    else await cluster.request('POST', configMapsPath(namespace), { body });
  }

  async function repairs(): Promise<Repairs> {
    const wanted = text();
    const due: Repairs = new Map();
    // A CRL is too long to compare once for each namespace.
    const verdicts = new Map<Copy | undefined, boolean>();
    for await (const namespace of inSlices(namespaces.items.keys())) {
      const copy = copies.items.get(`${namespace}/${name}`);
      if (!verdicts.has(copy)) verdicts.set(copy, copy?.content === (wanted ?? copy?.content ?? ''));
      if (!verdicts.get(copy)) due.set(`${namespace}/${name}`, () => write(namespace));
    }
    return due;
  }

  return controllerOf({ topic, informers: [namespaces, copies], basis: text, repairs }, context);
}
