import { explainCall } from '../../src/access/explain.js';
import { parseMesh } from '../../src/access/load.js';
import type { Call } from './generator/calls.js';
import { type Manifest, NEWER } from './generator/manifests.js';
import type { Ending } from './interpreter/trace.js';

// Our answer for a call, beside the ways in which Istio's config can end it.

export interface Traced {
  call: Call;
  endings: Ending[];
}

/** As its owners wrote it, without addresses or timestamps, or as the API server stores it, with Pods. */
export type Form = 'written' | 'stored';

export const meshOf = (items: Manifest[]) =>
  parseMesh([{ name: 'mesh.json', text: JSON.stringify({ apiVersion: 'v1', kind: 'List', items }) }], {
    namespace: 'default',
  });

export function questionOf({ from, to, port, request }: Call) {
  const ends = { from: `${from.namespace}/${from.name}`, to: `${to.namespace}/${to.name}:${port}` };
  if (!request) return { ...ends, protocol: 'tcp' as const };
  const { method, path, host, headers, claims } = request;
  return { ...ends, method, path, headers: { ...headers, host }, onlyHeaders: true, claims };
}

/** The call arrives with the identity that we say, or we say that it depends on the endpoint. */
function sameIdentity({ mtls, identity }: ReturnType<typeof explainCall>, endings: Ending[]) {
  const peers = new Set(endings.map(({ hops }) => hops.at(-1)?.peer ?? null));
  if (peers.size === 1) return peers.has(identity) && mtls === !peers.has(null);
  return identity === null && mtls === (peers.has(null) ? null : true);
}

/**
 * - `agreed`: we say `allow` and every ending is that, or we name a refusal that occurs and no ending is `allow`.
 * - `open`: we say `unknown`, and Istio's config has more than one ending too.
 * - `unknown`: we say so, though that config has one answer.
 */
export function compare(mesh: ReturnType<typeof meshOf>, form: Form, { call, endings }: Traced) {
  const ours = explainCall(mesh, questionOf(call));
  const verdicts = new Set(endings.map(({ verdict }) => verdict));
  if (ours.verdict === 'unknown') return { ours, result: verdicts.size > 1 ? 'open' : 'unknown' };
  // Without timestamps the winner among policies is open, and with it how a call is refused or whether it has mTLS.
  const ageless = form === 'written' && mesh.resources.some(({ name }) => name.startsWith(NEWER));
  const agreed =
    ours.verdict === 'allow'
      ? verdicts.size === 1 && verdicts.has('allow') && (sameIdentity(ours, endings) || (ageless && ours.mtls === null))
      : !verdicts.has('allow') && (verdicts.has(ours.verdict) || ageless);
  return { ours, result: agreed ? 'agreed' : 'disagreed' };
}

/** The proxies on a call's way, as `sidecar > ambient`. */
export const pathOf = ({ call, endings: [{ hops }] }: Traced) =>
  [call.from.plane, ...hops.map(({ plane }) => plane)].join(' > ');
