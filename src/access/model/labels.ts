import { addTo } from '../collections.js';
import type { Labels } from '../schemas/common.js';
import type { LabelSelector } from '../schemas/kubernetes.js';

export const GATEWAY_NAME = 'gateway.networking.k8s.io/gateway-name';
export const TLS_MODE = 'security.istio.io/tlsMode';

export function selects(selector: Labels, labels: Labels): boolean {
  for (const key in selector) if (labels[key] !== selector[key]) return false;
  return true;
}

/** `labels` are those that the Namespace is written with. The API server adds one with its name. */
export function selectsNamespace(
  { matchLabels, matchExpressions }: LabelSelector,
  name: string,
  labels: Labels,
): boolean {
  const all: Labels = { ...labels, 'kubernetes.io/metadata.name': name };
  const holds = matchExpressions.every(({ key, operator, values }) => {
    if (operator === 'Exists' || operator === 'DoesNotExist')
      return Object.hasOwn(all, key) === (operator === 'Exists');
    return values.some((value) => value === all[key]) === (operator === 'In');
  });
  return holds && selects(matchLabels, all);
}

export function isEmpty(selector: Labels): boolean {
  return Object.keys(selector).length === 0;
}

export function pairsOf(labels: Labels): string[] {
  return Object.entries(labels).map(([key, value]) => `${key}=${value}`);
}

export function formatLabels(labels: Labels): string {
  return pairsOf(labels).sort().join(',');
}

/** Finds what selects some labels in a namespace, in the order given, without trying every selector. */
export function indexSelectors<T extends { namespace: string; selector: Labels }>(
  items: readonly T[],
): (namespace: string, labels: Labels) => T[] {
  const popularity = new Map<string, number>();
  for (const { selector } of items)
    for (const pair of pairsOf(selector)) popularity.set(pair, (popularity.get(pair) ?? 0) + 1);
  const index = new Map<string, Map<string, T[]>>();
  for (const item of items) {
    const [rarest = ''] = pairsOf(item.selector).sort((a, b) => (popularity.get(a) ?? 0) - (popularity.get(b) ?? 0));
    const byRarestLabel = index.get(item.namespace) ?? new Map<string, T[]>();
    index.set(item.namespace, byRarestLabel);
    addTo(byRarestLabel, rarest, item);
  }
  const order = new Map(items.map((item, position) => [item, position]));
  return (namespace, labels) => {
    const byRarestLabel = index.get(namespace);
    if (!byRarestLabel) return [];
    const found = [...(byRarestLabel.get('') ?? [])];
    for (const key in labels)
      for (const item of byRarestLabel.get(`${key}=${labels[key]}`) ?? [])
        if (selects(item.selector, labels)) found.push(item);
    return found.sort((a, b) => (order.get(a) ?? 0) - (order.get(b) ?? 0));
  };
}
