import type { Mesh, Service, Workload } from '../model/mesh.js';
import { unmodelledOf } from '../model/selection.js';
import { type Chain, chainOf } from '../rules/chain.js';
import { ALWAYS, all, any, equals, keyOf, NEVER, not } from '../rules/condition.js';
import { chainsOfPort, enforcersOf, inboundOf } from '../rules/inbound.js';
import { type PeerPolicies, peerPoliciesOf } from '../rules/peer.js';
import { admission, NO_TOKEN, narrate, tokenValidity } from './authorize.js';
import { handshakeOf, succeeded } from './handshake.js';
import { type Hop, sentOn, type Via } from './outbound.js';
import { after, type Doubt, eitherOf, failure, inDoubt, type Outcome, type Step } from './outcome.js';
import { isRefusedPath } from './path.js';
import { reduce } from './reduce.js';
import { type Connection, factsOf, type Request } from './request.js';

export interface Question {
  readonly mesh: Mesh;
  readonly request: Request;
  /** Whether to tell which rules match. That is most of the work, and a matrix has no use for it. */
  readonly narrated?: boolean;
}

const TRANSPORTS = {
  plaintext: 'plaintext',
  mtls: 'mTLS',
  hbone: 'mTLS (HBONE)',
  tls: 'ordinary TLS',
  nothing: 'nothing',
};
const sentence = (text: string): string =>
  `${text.replace(/^(port|an|its) /, (word) => word[0]?.toUpperCase() + word.slice(1))}.`;

export function doubtsAbout(mesh: Mesh, workload: Workload, role: 'client' | 'server'): Doubt[] {
  return unmodelledOf(mesh, workload, role).map(({ resource, reason }) => ({
    text: `${resource.id} ${reason}`,
    place: { resource },
  }));
}

/** Judges one connection in Istio's order: what the client sends, whether the server accepts it, and then the rules. */
export function judgeHop(question: Question, hop: Hop): Outcome {
  const { mesh } = question;
  const ways = peerPoliciesOf(mesh, hop.server).map((peers) => {
    const names = Object.values(peers).flatMap((policy) => policy?.resource.id ?? []);
    return [`${names.join(' and ')} in force`, judgeUnder(question, hop, peers)] as const;
  });
  return after([], eitherOf(ways), [
    ...doubtsAbout(mesh, hop.client, 'client'),
    ...doubtsAbout(mesh, hop.server, 'server'),
  ]);
}

function judgeUnder(question: Question, hop: Hop, peers: PeerPolicies): Outcome {
  const { mesh } = question;
  const { client, server, port, via } = hop;
  const sent = sentOn(mesh, hop, peers);
  const sending: Step = {
    stage: 'client',
    text: `${client.id} sends ${TRANSPORTS[sent.transport]}: ${sent.because}.`,
    place: sent.place,
  };
  if (sent.transport === 'nothing') return failure({ ...sending, decides: true });

  const inbound = inboundOf(mesh, server, port, peers);
  const handshake = handshakeOf(mesh, hop, sent, inbound);
  const { result, text, place } = handshake;
  if (result === 'unknown') return after([sending], inDoubt(text, place));
  const accepting: Step = { stage: result === 'wrong name' ? 'naming' : 'server', text: sentence(text), place };
  if (!succeeded(handshake)) return failure(sending, { ...accepting, decides: true });

  const chains =
    result === 'opaque' && inbound.proxy === 'sidecar' ? [chainOf(mesh, server, 'tcp')] : chainsOfPort(mesh, inbound);
  const meshSni = via && `outbound_.${via.servicePort.number}_.${via.subset ?? ''}_.${via.service.host}`;
  const connection: Connection = {
    ...hop,
    identity: result === 'mtls' ? client.identity : undefined,
    sni: sent.tls?.sni ?? (sent.transport === 'mtls' ? meshSni : undefined),
    destinations: inbound.destinations,
    tunnelled: sent.transport === 'hbone',
  };
  return after([sending, accepting], authorize(question, chains, connection));
}

/** A waypoint takes every call over HBONE, and sees the port and address that the client dialled. */
export function judgeAtWaypoint(
  question: Question,
  client: Workload,
  waypoint: Workload,
  port: number,
  via?: Via,
): Outcome {
  const { mesh } = question;
  const service: Service | undefined = via?.service;
  const chains = enforcersOf(via?.servicePort.protocol ?? 'auto').map((enforcer) =>
    chainOf(mesh, waypoint, enforcer, service),
  );
  const connection = {
    client,
    server: waypoint,
    port,
    identity: client.identity,
    destinations: service?.addresses ?? [],
    tunnelled: true,
  };
  const step: Step = { stage: 'client', text: `${client.id} sends mTLS (HBONE) to the waypoint ${waypoint.id}.` };
  const doubts = [...doubtsAbout(mesh, client, 'client'), ...doubtsAbout(mesh, waypoint, 'server')];
  return after([step], authorize(question, chains, connection), doubts);
}

function authorize(question: Question, chains: readonly Chain[], connection: Connection): Outcome {
  const { identity, server } = connection;
  const seen: Step = { stage: 'identity', text: `${server.id} sees ${identity ?? 'no identity'}.` };
  const connected = { mtls: identity !== undefined, identity, doubts: [] };
  const { protocol } = question.request;
  const [http, tcp] = chains
    .filter(({ enforcer }) => chains.length === 1 || !protocol || enforcer === protocol)
    .map((chain) => runChain(question, chain, connection));
  if (!http) return { ...connected, allowedWhen: ALWAYS, steps: [] };
  if (!tcp || keyOf(tcp.allowedWhen) === keyOf(http.allowedWhen))
    return { ...connected, ...http, steps: [seen, ...http.steps] };

  const isHttp = equals('connection.protocol', 'http');
  const heading = (name: string): Step => ({
    stage: 'route',
    text: `The protocol is sniffed. If the call is ${name}:`,
  });
  return {
    ...connected,
    allowedWhen: any([all([isHttp, http.allowedWhen]), all([not(isHttp), tcp.allowedWhen])]),
    validToken: http.validToken,
    steps: [seen, heading('HTTP'), ...http.steps, heading('not HTTP'), ...tcp.steps],
  };
}

function runChain(
  { mesh, request, narrated }: Question,
  chain: Chain,
  connection: Connection,
): Pick<Outcome, 'allowedWhen' | 'validToken' | 'steps'> {
  if (
    chain.enforcer === 'http' &&
    request.path &&
    isRefusedPath(request.path, mesh.config.pathNormalization.normalization)
  )
    return {
      allowedWhen: NEVER,
      steps: [{ stage: 'server', text: 'Envoy answers 400 to a path with %00 or a fragment.', decides: true }],
    };
  const facts = factsOf(mesh, chain, connection, request);
  const validity = tokenValidity(chain);
  const identified = { ...connection, identity: connection.client.identity };
  const steps = narrated ? narrate(chain, facts, factsOf(mesh, chain, identified, request)) : [];
  if (!validity || request.claims === undefined)
    return { allowedWhen: reduce(admission(chain), facts), validToken: validity, steps };
  return { allowedWhen: reduce(all([any([NO_TOKEN, validity]), admission(chain)]), facts), steps };
}
