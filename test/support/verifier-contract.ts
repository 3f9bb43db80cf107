import { describe, expect, test, vi } from 'vitest';
import { createCsr } from '../../src/pki/create-csr.js';
import { readCsr } from '../../src/pki/csr.js';
import { generateKey, localSigner } from '../../src/pki/signer.js';
import { parseSpiffeId, trustDomainOf } from '../../src/pki/spiffe-id.js';
import { REASONS } from '../../src/protocol/reasons.js';
import { explain, Refusal } from '../../src/runtime/errors.js';
import type { Verifier } from '../../src/verifiers/verifier.js';
import { jwtKey } from './jwt-issuer.js';
import { type Ask, credentialsOf } from './pipeline.js';

export interface VerifierUnderTest {
  verifier: Verifier;
  store: object;
  /** A credential that it accepts, and the ID that goes with it. */
  valid: Ask;
  id: string;
  /** One of the same shape from somebody without the secret. */
  forged: Ask;
  /** What its back end has been sent so far. */
  requests?: unknown[];
  /** Makes whatever it depends on fail. */
  breakBackEnd?(): void;
}

const key = await generateKey('P-256');
const csr = readCsr(await createCsr(localSigner(key)));
const OTHER_TOKENS = [
  'opaque-secret',
  'a.b.c',
  '',
  jwtKey().sign({ iss: 'https://other.invalid', sub: 'job', aud: 'istio-ca', exp: 2 ** 32 }),
];

/** What every verifier must do. `setUp` gets the key that the caller wants certified. */
export function verifierContract(type: string, setUp: (callerKey: typeof key) => Promise<VerifierUnderTest>) {
  describe(`the ${type} verifier keeps the contract`, () => {
    async function open() {
      const given = await setUp(key);
      const verify = (request: Ask) => given.verifier.verify(credentialsOf(request));
      return { ...given, verify, outcome: (request: Ask) => verify(request).catch((error) => error) };
    }

    /** A token ends in its secret part. */
    function expectNoSecret(text: string, { token }: Ask) {
      if (token) expect(text).not.toContain(token.slice(-24));
    }

    function expectRefusal(error: unknown, kind: string, request: Ask) {
      expect(error).toBeInstanceOf(Refusal);
      expect(error.kind).toBe(kind);
      expect(REASONS[kind]).toContain(error.reason);
      expectNoSecret(explain(error), request);
    }

    test('it names the same caller each time, with no secret, and writes nothing before the CSR is read', async () => {
      const { verifier, verify, valid, id, store } = await open();
      const put = vi.spyOn(store, 'put');
      const [caller, again] = [await verify(valid), await verify(valid)];
      expect([verifier.type, caller.id, trustDomainOf(parseSpiffeId(caller.id))]).toEqual([type, id, 'cluster.local']);
      expect(Object.values(caller.attributes).filter((value) => typeof value !== 'string')).toEqual([]);
      expect(caller.principal).toMatch(/^[a-z-]+:./);
      expectNoSecret(JSON.stringify(caller), valid);
      const identity = ({ id, principal, lineage, lineageFor }) => [id, principal, lineageFor?.(csr) ?? lineage];
      expect(identity(again)).toEqual(identity(caller));
      expect(put).not.toHaveBeenCalled();
    });

    test('a retry with the same key is admitted', async () => {
      const { verify, valid, id } = await open();
      for (let attempt = 0; attempt < 2; attempt++) {
        const caller = await verify(valid);
        await caller.admit?.(csr);
        await caller.spend?.(csr, Date.now());
        expect(caller.id).toBe(id);
      }
    });

    test("it passes over other verifiers' credentials, and sends them nowhere", async () => {
      const { verify, requests = [] } = await open();
      const before = requests.length;
      for (const token of [undefined, ...OTHER_TOKENS]) expect(await verify({ token })).toBeUndefined();
      expect(requests).toHaveLength(before);
    });

    test('it accepts nothing forged or cut short, and does not call that an outage', async () => {
      const { outcome, valid, forged } = await open();
      const cutShort = [0.5, 0.9].map((share) => {
        const cut = (whole) => whole.slice(0, Math.floor(whole.length * share));
        return valid.token
          ? { token: cut(valid.token) }
          : { holding: { chain: [{ der: cut(valid.holding.chain[0].der) }] } };
      });
      for (const request of [forged, ...cutShort]) {
        const result = await outcome(request);
        if (result !== undefined) expectRefusal(result, 'unauthenticated', request);
      }
      expect(await outcome(valid)).toHaveProperty('id');
    });

    test("a back end that is down is an outage, and never the caller's fault", async () => {
      const { outcome, valid, id, breakBackEnd } = await open();
      breakBackEnd?.();
      if (breakBackEnd) expectRefusal(await outcome(valid), 'unavailable', valid);
      else expect(await outcome(valid)).toMatchObject({ id });
    });
  });
}
