import { expect, onTestFinished, test, vi } from 'vitest';
import { ownCasOf } from '../../src/ca/own-cas.js';
import { credentialFor, credentialSettings } from '../../src/client/credentials/credential.js';
import { AWS_INSTANCE_PREFIX } from '../../src/protocol/aws-tokens.js';
import { parseJoinToken } from '../../src/protocol/join-token.js';
import { openVerifier, verifierSettings } from '../../src/verifiers/registry.js';
import { ISSUER, startStandIn, tokenSigner } from '../support/api-server-stand-in.js';
import { AWS_INSTANCE_ID, AWS_ROLE_ID, signDocument, startImds, startSts } from '../support/aws-identity.js';
import { staticTokens, WEB } from '../support/castellan.js';
import { GCP_ID, startGcp } from '../support/gcp.js';
import { jwtKey, startIssuer } from '../support/jwt-issuer.js';
import { makeCa } from '../support/openssl.js';
import { openTestCa } from '../support/pipeline.js';
import { verifierContract } from '../support/verifier-contract.js';

const [ca, otherCa, imds, gcp] = await Promise.all([openTestCa(), openTestCa(), startImds(), startGcp()]);
const otherSigner = makeCa({ keyType: 'RSA-2048' });
const otherGoogleKey = jwtKey('RS256', gcp.google.key.kid);

async function open(settings, { core, authority } = ca) {
  // Its own `put`, since the CA writes to the same store in the background, as when it drains the audit outbox.
  const store = Object.assign(Object.create(core.store), { put: (...args) => core.store.put(...args) });
  const context = { ...core, store, trust: () => authority.view().trust, ownCas: ownCasOf(authority) };
  const verifier = await openVerifier(verifierSettings.parse(settings), context);
  onTestFinished(async () => {
    vi.restoreAllMocks();
    await verifier.close?.();
  });
  return { verifier, store };
}

const breakStore = () => void vi.spyOn(ca.core.store, 'get').mockRejectedValue(new Error('down'));
const backEnd = (server) => ({
  requests: server.requests,
  breakBackEnd() {
    server.outage = { status: 503 };
    onTestFinished(() => {
      server.outage = undefined;
    });
  },
});

const SET_UPS = {
  'static-token': async () => ({
    ...(await open(staticTokens())),
    id: WEB,
    valid: { token: 'web-token' },
    forged: { token: 'web-tokem' },
  }),
  async 'join-token'() {
    const token = await ca.joinToken(WEB);
    const forged = { token: token.replace(parseJoinToken(token).secret, 'A'.repeat(43)) };
    return { ...(await open({ type: 'join-token' })), id: WEB, valid: { token }, forged, breakBackEnd: breakStore };
  },
  'client-certificate': async () => ({
    ...(await open({ type: 'client-certificate' })),
    id: WEB,
    valid: { holding: await ca.enrol(WEB) },
    forged: { holding: await otherCa.enrol(WEB) },
    breakBackEnd: breakStore,
  }),
  async oidc() {
    const issuer = await startIssuer();
    const claims = { sub: 'system:serviceaccount:demo:web', aud: 'istio-ca' };
    return {
      ...(await open({ type: 'oidc', issuer: issuer.origin, audiences: ['istio-ca'], subjects: [claims.sub] })),
      ...backEnd(issuer),
      id: WEB,
      valid: { token: issuer.token(claims) },
      forged: { token: jwtKey('ES256', issuer.key.kid).sign(issuer.claims(claims)) },
    };
  },
  gcp: async () => ({
    ...(await open(gcp.verifier)),
    ...backEnd(gcp.google),
    id: GCP_ID,
    valid: { token: gcp.token() },
    forged: { token: otherGoogleKey.sign(gcp.claims()) },
  }),
  async 'aws-instance'() {
    const [valid, forged] = [imds.signer, otherSigner].map((signer) => ({
      token: AWS_INSTANCE_PREFIX + signDocument(signer).toString('base64'),
    }));
    return { ...(await open(imds.verifier)), id: AWS_INSTANCE_ID, valid, forged };
  },
  async 'aws-iam'(key) {
    const sts = await startSts();
    vi.stubEnv('AWS_PROFILE', undefined);
    vi.stubEnv('AWS_SESSION_TOKEN', undefined);
    const signedFor = (audience) => credentialFor(credentialSettings.parse({ ...sts.credential, audience }), key);
    const [valid, forged] = [await signedFor('cluster.local'), await signedFor('other.example')];
    return { ...(await open(sts.verifier)), ...backEnd(sts), id: AWS_ROLE_ID, valid, forged };
  },
  async kubernetes() {
    const signer = tokenSigner();
    const user = { username: 'system:serviceaccount:demo:web', groups: ['system:serviceaccounts'] };
    const server = { requests: [], outage: undefined };
    const { kubeconfig } = await startStandIn(({ request, body, reply }) => {
      if (request.method === 'GET') return reply(200, { issuer: ISSUER, keys: [signer.jwk] });
      server.requests.push(body);
      reply(server.outage ? 403 : 201, { status: { authenticated: true, audiences: ['istio-ca'], user } });
    });
    return {
      ...(await open({ type: 'kubernetes' }, await openTestCa({ kubernetes: { kubeconfig } }))),
      ...backEnd(server),
      id: WEB,
      valid: { token: signer.token() },
      forged: { token: tokenSigner(signer.kid).token() },
    };
  },
};

for (const [type, setUp] of Object.entries(SET_UPS)) verifierContract(type, setUp);

test('every verifier in the registry is held to the contract', () => {
  expect(Object.keys(SET_UPS).sort()).toEqual(verifierSettings.options.map(({ shape }) => shape.type.value).sort());
});
