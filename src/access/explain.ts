import { unique, uniqueBy } from './collections.js';
import { judgeCall, type Target } from './evaluate/call.js';
import { eitherOf, type Stage, type Step, type Verdict, verdictOf } from './evaluate/outcome.js';
import { isClaim, namesIn, type Request } from './evaluate/request.js';
import { type Location, locate } from './location.js';
import { findCallers, findTargets } from './lookup.js';
import type { Mesh, Place, Workload } from './model/mesh.js';
import { type Attribute, matchesIn } from './rules/condition.js';

/** One call. It has a token only if `claims` is given. */
export interface Call extends Request {
  /** A workload as `NAMESPACE/NAME`; `outside`; or the SPIFFE ID of a caller with a sidecar that is not in the input. */
  readonly from: string;
  /** `NAMESPACE/SERVICE:PORT`, or `pod:NAMESPACE/NAME:PORT` for a workload's own address. */
  readonly to: string;
}

export interface Reason extends Partial<Location> {
  readonly stage: Stage | 'unknown';
  readonly text: string;
}

export interface Explanation {
  /** `deny` is a refusal by policy, and `fails` means that there is no connection. */
  readonly verdict: Verdict;
  /** Whether the server gets a connection with an identity. Null where that is not known. */
  readonly mtls: boolean | null;
  readonly identity: string | null;
  /** Each step of the call, and then whatever makes the verdict unknown. */
  readonly reasons: readonly Reason[];
  readonly decidedBy?: Reason;
  readonly nearestMiss?: Reason;
  /** What the input leaves out and Istio's defaults stand in for. */
  readonly assumptions: readonly string[];
}

/**
 * Says what becomes of one call, and why.
 *
 * @example explainCall(mesh, { from: 'shop/web', to: 'shop/orders:80', method: 'GET', path: '/' }).verdict
 */
export function explainCall(mesh: Mesh, call: Call): Explanation {
  const [callers, targets] = [findCallers(mesh, call.from.trim()), findTargets(mesh, call.to.trim())];
  const question = { mesh, request: requestOf(call), narrated: true };
  const ways = callers.flatMap((caller) =>
    targets.map((target) => {
      const { resource, id } = 'workload' in target && targets.length > 1 ? target.workload : caller;
      return [resource?.id ?? id, judgeCall(question, caller, target)] as const;
    }),
  );
  const outcome = eitherOf(ways);
  const verdict = verdictOf(outcome);
  const open = unique(matchesIn(outcome.allowedWhen).map(({ attribute }) => whyUnknown(attribute)));
  const unknowns = uniqueBy([...outcome.doubts, ...open.map((text) => ({ text }))], ({ text }) => text);
  const find = (wanted: (step: Step) => unknown): Reason | undefined => {
    const step = verdict === 'unknown' ? undefined : outcome.steps.findLast(wanted);
    return step && reasonOf(step);
  };
  return {
    verdict,
    mtls: outcome.mtls ?? null,
    identity: outcome.identity ?? null,
    reasons: [
      ...outcome.steps,
      ...unknowns.map((doubt) => ({ ...doubt, stage: 'unknown' as const, text: `${doubt.text}.` })),
    ].map(reasonOf),
    decidedBy: find(({ decides }) => decides),
    nearestMiss: find(({ nearestMiss }) => nearestMiss),
    assumptions: assumptionsOf(mesh, callers, targets),
  };
}

function requestOf(call: Call): Request {
  const { method, path, headers = {}, claims } = call;
  const entries = Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value] as const);
  const isHttp = method || path || claims || entries.length > 0;
  return {
    ...call,
    protocol: call.protocol ?? (isHttp ? 'http' : undefined),
    method: method?.toUpperCase(),
    headers: Object.fromEntries(entries),
    claims: claims ?? null,
  };
}

function reasonOf({ stage, text, place }: { stage: Reason['stage']; text: string; place?: Place }): Reason {
  return { stage, text, ...(place && locate(place)) };
}

const NOT_GIVEN: Partial<Record<Attribute, string>> = {
  'request.method': 'The method is not given (--method)',
  'request.path': 'The path is not given (--path), or versions of Envoy normalise it differently',
  'request.host': 'The Host header is not given (--header host=VALUE)',
  'source.ip': "The caller's address is not given (--source-ip)",
  'remote.ip': "The original client's address is not given (--remote-ip)",
  'destination.ip': "The server's address is not in the input",
  'connection.sni': 'The SNI is not given (--sni)',
  'connection.protocol': 'The port does not declare its protocol, and the call does not show it (--method, or --tcp)',
  route: 'The call can go more than one way, and they end differently',
};

function whyUnknown(attribute: Attribute): string {
  const [name] = namesIn(attribute);
  if (attribute.startsWith('request.headers')) return `The header ${name} is not given (--header, or --only-headers)`;
  if (attribute.startsWith('provider')) return `The external authorizer ${name} decides`;
  if (isClaim(attribute)) return `The token's ${name} is not given (--claim)`;
  return NOT_GIVEN[attribute] ?? `${attribute} is set by an Envoy filter`;
}

function assumptionsOf(mesh: Mesh, callers: readonly Workload[], targets: readonly Target[]): string[] {
  const servers = targets.flatMap((target) => ('service' in target ? target.service.workloads : target.workload));
  const assumed = unique([...callers, ...servers].filter(({ assumed }) => assumed).map(({ namespace }) => namespace));
  const isFiltered = mesh.resources.some(
    ({ kind, namespace }) =>
      kind === 'NetworkPolicy' && [...callers, ...servers].some((each) => each.namespace === namespace),
  );
  return [
    ...assumed.map((name) => `The Namespace ${name} is not in the input, so its pods are taken to have sidecars.`),
    ...(mesh.configSource ? [] : ["The mesh config is not in the input, so it is taken to be Istio's default."]),
    ...(isFiltered ? ['NetworkPolicy is taken to let the connection through.'] : []),
  ];
}
