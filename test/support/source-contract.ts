import { readFileSync, writeFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { openHeld } from '../../src/ca/context.js';
import { anchorsOf, authorityCodec, rootsOf } from '../../src/ca/record.js';
import { first } from '../../src/ca/transitions.js';
import { tryAsServer } from '../../src/ca/trial.js';
import { explain } from '../../src/runtime/errors.js';
import { caNamed, certify } from './chains.js';
import { openTestCore } from './embedded.js';
import { certificateOf } from './pki.js';

export interface SourceSetup {
  /** The `authority` block. */
  authority: object;
  /** The file that a supplying source reads its roots from. */
  rootsFile?: string;
  /** What its upstream has been asked for. */
  requests?: unknown[];
}

/**
 * What every source does. It `supplies` material that someone else manages, `creates` its own, or `waits` for an
 * installed one. Each call of `setUp` gives new material.
 */
export function sourceContract(
  title: string,
  kind: 'supplies' | 'creates' | 'waits',
  setUp: () => SourceSetup | Promise<SourceSetup>,
) {
  async function open() {
    const setup = await setUp();
    const core = await openTestCore({ authority: setup.authority });
    return { ...setup, core, source: core.source };
  }

  async function expectUsable(core, generation, issuer) {
    expect(generation.mode).toBe(core.source.mode);
    expect(anchorsOf(generation).map(({ caId }) => caId)).toEqual(generation.anchors);
    const record = first(core.trustDomain, generation, 0, 0);
    expect(authorityCodec.decode('state', authorityCodec.encode(record))).toEqual(record);
    await tryAsServer(issuer, rootsOf(generation), anchorsOf(generation), core);
  }

  describe(`${title} as a source`, () => {
    it('has the mode of its settings, a name for messages, and only the methods of its kind', async () => {
      const { source, authority } = await open();
      expect(source).toMatchObject({ mode: authority.mode, origin: expect.stringMatching(/\S/) });
      const methods = ['snapshot', 'check', 'create'].filter((method) => source[method]);
      expect(methods).toEqual({ supplies: ['snapshot', 'check'], creates: ['create'], waits: [] }[kind]);
    });

    if (kind === 'creates') {
      it('makes a generation that can be stored, and whose key passes the trial', async () => {
        const { core, source } = await open();
        const generation = await source.create('one', { existing: false });
        await expectUsable(core, generation, await core.issuerFor(await openHeld(core, generation)));
      });

      it('uses one key for one name, so that a repeated attempt leaves no spare, and another for the next', async () => {
        const { source } = await open();
        const anchorFor = async (name) => (await source.create(name, { existing: false })).anchors[0];
        const one = await anchorFor('one');
        expect(await anchorFor('one')).toBe(one);
        expect(await anchorFor('two')).not.toBe(one);
      });
    }

    if (kind !== 'supplies') return;
    const stranger = certify(caNamed('Stranger'));

    it('gives a generation that can be stored and names no key, with an issuer that passes the trial', async () => {
      const { core, source } = await open();
      const { generation, issuer } = await source.snapshot();
      expect(generation.held).toBeUndefined();
      await expectUsable(core, generation, issuer);
    });

    it('gives the same object until something changes, and asks no upstream for it', async () => {
      const { source, requests = [] } = await open();
      const snapshot = await source.snapshot();
      expect(await source.snapshot()).toBe(snapshot);
      expect(requests).toEqual([]);
    });

    it('takes a change only when two polls agree on it', async () => {
      const { source, rootsFile } = await open();
      const before = await source.snapshot();
      writeFileSync(rootsFile, stranger, { flag: 'a' });
      expect(await source.snapshot()).toBe(before);
      expect(rootsOf((await source.snapshot()).generation).at(-1).pem).toBe(stranger);
    });

    it('names a damaged file and the cause at every poll, and recovers when that is mended', async () => {
      const { source, rootsFile } = await open();
      const [before, text] = [await source.snapshot(), readFileSync(rootsFile, 'utf8')];
      writeFileSync(rootsFile, text.slice(0, 200));
      await source.snapshot();
      for (let poll = 0; poll < 2; poll++) {
        expect(await source.snapshot().catch(explain)).toMatch(new RegExp(`${rootsFile}.*cut short`));
      }
      writeFileSync(rootsFile, text);
      expect((await source.snapshot()).generation).toEqual(before.generation);
    });

    it('passes its check against its own roots, and fails it against a trust bundle without them', async () => {
      const { source } = await open();
      expect(await source.check(rootsOf((await source.snapshot()).generation))).toEqual([]);
      await expect(source.check([certificateOf(stranger)])).rejects.toThrow('no issuer is found in the trust bundle');
    });
  });
}
