import { addTo } from '../collections.js';
import type { Labels } from '../schemas/common.js';

export const GATEWAY_NAME = 'gateway.networking.k8s.io/gateway-name';
export const TLS_MODE = 'security.istio.io/tlsMode';

export function selects(selector: Labels, labels: Labels): boolean {
  for (const key in selector) if (labels[key] !== selector[key]) return false;
  return true;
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
  const byRarestLabel = new Map<string, [order: number, item: T][]>();
  for (const [order, item] of items.entries()) {
    const [rarest = ''] = pairsOf(item.selector).sort((a, b) => (popularity.get(a) ?? 0) - (popularity.get(b) ?? 0));
    addTo(byRarestLabel, `${item.namespace} ${rarest}`, [order, item]);
  }
  return (namespace, labels) =>
    (items.length === 0 ? [] : ['', ...pairsOf(labels)])
      .flatMap((pair) => byRarestLabel.get(`${namespace} ${pair}`) ?? [])
      .filter(([, { selector }]) => selects(selector, labels))
      .sort(([a], [b]) => a - b)
      .map(([, item]) => item);
}
