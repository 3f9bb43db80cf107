import { writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { caStatus } from '../../../src/admin/status.js';
import { createToken } from '../../../src/admin/tokens.js';
import { check } from '../../../src/app/check.js';
import { openAuthority } from '../../../src/ca/authority.js';
import { readCertificates } from '../../../src/pki/certificate.js';
import { createCsr } from '../../../src/pki/create-csr.js';
import { readCsr } from '../../../src/pki/csr.js';
import { buildPath, rootOf } from '../../../src/pki/path.js';
import { generateKey, localSigner, spkiOf } from '../../../src/pki/signer.js';
import { explain } from '../../../src/runtime/errors.js';
import { DAY, HOUR, MINUTE, SECOND } from '../../../src/runtime/time.js';
import { WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { movableClock, openTestCore } from '../../support/embedded.js';
import { makeCa } from '../../support/openssl.js';
import { startSigner } from '../../support/signer.js';

const key = localSigner(await generateKey('P-256'));
const csr = readCsr(await createCsr(key));
const [OLD, NEW] = [makeCa({}, makeCa()), makeCa({}, makeCa())];

/** A replica whose upkeep is done by hand. */
async function replica(settings: object, clock: () => number) {
  const core = await openTestCore({ ...settings }, { clock });
  const authority = await openAuthority(core);
  return {
    core,
    async tick() {
      await authority.followRecord();
      // A changed file counts at the second reading.
      await authority.followSources();
      await authority.followSources();
      await authority.followRecord();
    },
    async issue() {
      const { chain, trust, notAfter } = await authority.issue({
        id: WEB,
        hosts: [],
        csr,
        lineage: '00'.repeat(7),
        ttl: DAY,
      });
      const [leaf, ...intermediates] = readCertificates(chain.join(''));
      const root = rootOf(buildPath(leaf, { intermediates, roots: trust.roots, at: clock() })).pem;
      return { root, roots: trust.roots.map(({ pem }) => pem), issuer: intermediates[0].serial, notAfter };
    },
  };
}

describe.each(['ra', 'intermediate'])('in %s mode', (mode) => {
  test('a rotation moves to the upstream under authority.next, but only once that signs', async () => {
    const clock = movableClock();
    const [old, next] = [await startSigner(clock, OLD), await startSigner(clock, NEW)];
    const dataDir = scratch();
    const { core, tick, issue } = await replica({ dataDir, authority: { ...old[mode], next: next[mode] } }, clock);
    expect(await issue()).toMatchObject({ root: OLD.root, roots: [OLD.root] });

    next.status = 400;
    await expect(core.rotation.start()).rejects.toThrow(/upstream|Vault/);
    next.status = 200;
    await core.rotation.start();
    await tick();
    expect(await issue()).toMatchObject({ root: OLD.root, roots: [OLD.root, NEW.root] });
    expect((await core.rotation.step()).took).toBeUndefined();

    clock.advance(27 * HOUR);
    next.status = 400;
    await expect(core.rotation.step()).rejects.toThrow(/upstream|Vault/);
    next.status = 200;
    expect((await core.rotation.step()).took).toBe('switch');
    await tick();
    expect(await issue()).toMatchObject({ root: NEW.root, roots: [NEW.root, OLD.root] });

    clock.advance(27 * HOUR);
    expect((await core.rotation.step()).took).toBe('finish');
    await tick();
    expect(await issue()).toMatchObject({ root: NEW.root, roots: [NEW.root] });
    const restarted = await replica({ dataDir, authority: next[mode] }, clock);
    expect(await restarted.issue()).toMatchObject({ root: NEW.root, roots: [NEW.root] });
  });

  test('a root added to the file joins the trust bundle at once, and signed under only when everyone has it', async () => {
    const clock = movableClock();
    const signer = await startSigner(clock, OLD);
    const { core, tick, issue } = await replica({ authority: { ...signer[mode], issuerTtl: '40h' } }, clock);
    await issue();
    writeFileSync(signer.roots, OLD.root + NEW.root);
    await tick();
    expect((await issue()).roots).toEqual([OLD.root, NEW.root]);

    signer.ca = NEW;
    clock.advance(21 * HOUR);
    await tick();
    const early = await issue().then(
      ({ root }) => root,
      ({ reason }) => reason,
    );
    expect(early).toBe(mode === 'ra' ? 'upstream_reply_invalid' : OLD.root);

    clock.advance(6 * HOUR);
    await tick();
    expect((await issue()).root).toBe(NEW.root);

    writeFileSync(signer.roots, NEW.root);
    await tick();
    expect((await issue()).roots).toEqual([NEW.root, OLD.root]);
    clock.advance(27 * HOUR);
    await core.rotation.step();
    await tick();
    expect(await issue()).toMatchObject({ root: NEW.root, roots: [NEW.root] });
  });

  test('a root swapped in the file is held back', async () => {
    const signer = await startSigner(Date.now, OLD);
    const { core, tick, issue } = await replica({ authority: signer[mode] }, Date.now);
    writeFileSync(signer.roots, NEW.root);
    await tick();
    expect(core.problems.current().get('authority.source')).toMatch(/held back/);
    expect(await issue()).toMatchObject({ root: OLD.root, roots: [OLD.root] });
  });

  test('check tries authority.next too', async () => {
    const [old, next] = [await startSigner(Date.now, OLD), await startSigner(Date.now, NEW)];
    next.status = 400;
    const findings = await check(await openTestCore({ authority: { ...old[mode], next: next[mode] } }));
    expect(findings.filter(({ result }) => result === 'failed')).toMatchObject([{ name: 'authority.next' }]);
  });

  test('admin commands work while the upstream is down, and ask it for nothing', async () => {
    const [old, next] = [await startSigner(Date.now, OLD), await startSigner(Date.now, NEW)];
    old.status = next.status = 503;
    const core = await openTestCore({ authority: { ...old[mode], next: next[mode] } });
    expect((await createToken(core, { id: WEB })).token).toMatch(/^cjt1\./);
    expect(await caStatus(core)).toMatchObject({ mode, problems: [] });
    expect([...old.requests, ...next.requests]).toEqual([]);
  });
});

describe('an intermediate from an upstream', () => {
  test('is asked for once, renewed at half life, and used through an outage until it expires', async () => {
    const clock = movableClock();
    const signer = await startSigner(clock, OLD);
    const { core, tick, issue } = await replica({ authority: signer.intermediate }, clock);
    const { issuer } = await issue();
    clock.advance(47 * HOUR);
    await tick();
    expect((await issue()).issuer).toBe(issuer);
    expect(signer.requests).toHaveLength(1);

    signer.status = 400;
    clock.advance(37 * HOUR);
    await tick();
    expect(core.problems.current().get('issuer')).toMatch(/cannot renew/);
    expect((await issue()).notAfter).toBeLessThan(clock() + 13 * HOUR);
    clock.advance(13 * HOUR);
    await expect(issue()).rejects.toMatchObject({ reason: 'ca_not_ready' });

    signer.status = 200;
    await tick();
    expect((await issue()).issuer).not.toBe(issuer);
  });

  test('stays in use after a switch until the new upstream signs', async () => {
    const clock = movableClock();
    const [old, next] = [await startSigner(clock, OLD), await startSigner(clock, NEW)];
    const { core, tick, issue } = await replica({ authority: { ...old.intermediate, next: next.intermediate } }, clock);
    await core.rotation.start();
    clock.advance(27 * HOUR);
    await issue();
    expect((await core.rotation.step()).took).toBe('switch');
    next.status = 400;
    await tick();
    expect((await issue()).root).toBe(OLD.root);
    next.status = 200;
    clock.advance(MINUTE);
    await tick();
    expect((await issue()).root).toBe(NEW.root);
  });

  test.each([
    ['another key', { spki: spkiOf(key.publicKey) }, /is not the one in certificate/],
    ['another name', { names: [{ type: 'url', value: 'spiffe://other.example' }] }, /not asked for/],
    ['no CA flag', { isCa: false }, /is not a CA/],
    ['a longer life', { notAfter: Date.now() + 365 * DAY }, /4d was asked for/],
    ['a foreign root', { ca: { ...NEW, chain: NEW.chain + NEW.root } }, /trusted roots/],
  ])('with %s is refused', async (_what, terms, cause) => {
    const signer = await startSigner(Date.now, OLD);
    signer.terms = terms;
    expect(await replica({ authority: signer.intermediate }, Date.now).catch(explain)).toMatch(cause);
  });
});

describe('an intermediate that is not backdated', () => {
  test('passes check, though it was ten minutes in coming', async () => {
    const clock = movableClock();
    const signer = await startSigner(clock, OLD);
    signer.terms = {
      get notBefore() {
        clock.advance(10 * MINUTE);
        return clock();
      },
    };
    const core = await openTestCore({ authority: signer.intermediate }, { clock });
    expect((await check(core)).filter(({ result }) => result === 'failed')).toEqual([]);
  });

  test("signs from the first request, though the upstream's clock is ahead", async () => {
    const second = Math.floor(Date.now() / SECOND) * SECOND + MINUTE;
    let askedAt: number | undefined;
    // Stands still, a moment short of the certificate's start, until the upstream is asked.
    const clock = () => second - 400 + (askedAt ? Date.now() - askedAt : 0);
    const signer = await startSigner(clock, OLD);
    signer.terms = { notBefore: second };
    signer.mangle = (pem) => {
      askedAt = Date.now();
      return pem;
    };
    const ca = await replica({ authority: signer.intermediate }, clock);
    expect((await ca.issue()).root).toBe(OLD.root);
  });
});
