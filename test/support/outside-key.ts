import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { startOver } from '../../src/admin/recovery.js';
import { check } from '../../src/app/check.js';
import { ensureRecord } from '../../src/ca/continuity/creation.js';
import { DAY } from '../../src/runtime/time.js';
import { scratch } from './directory.js';
import { movableClock, openTestCore, startEmbedded } from './embedded.js';
import { checkWithGo } from './interop.js';
import { KEY_IS_GONE } from './keystore-contract.js';
import { filesWithKeys } from './keystores.js';

/** A CA that is told that the keys of earlier tests, in the same key store, are not its own. */
export async function besideOtherCas(settings: Record<string, unknown>) {
  const core = await openTestCore(settings);
  await startOver(core);
  return core;
}

/** What a CA does with its key in a store outside the process. */
export function servesWithKeyIn(keystore: () => object) {
  it.each([
    ['P-256', undefined, 3],
    ['RSA-2048', 'delegated', 3],
    ['P-384', 'direct', 2],
    ['RSA-2048', 'direct', 2],
  ])('issues leaves that Go accepts from a %s root with signing: %s', async (keyType, signing, length) => {
    const settings = { dataDir: scratch(), keystore: keystore(), authority: { keyType, signing } };
    await besideOtherCas(settings);
    const ca = await startEmbedded(settings);
    for (const { certChain } of await checkWithGo(ca)) expect(certChain).toHaveLength(length);
    expect(filesWithKeys(ca.config.dataDir)).toEqual([]);
    await ca.stop();
  });

  it('makes no second root beside its key when the whole data directory is lost', async () => {
    await ensureRecord(await besideOtherCas({ keystore: keystore() }));
    await expect(startEmbedded({ keystore: keystore() })).rejects.toThrow(
      /not a first start: the key store holds castellan-/,
    );
  });

  it('takes over from a file by a rotation, and destroys each old key only when asked', async () => {
    const [dataDir, clock] = [scratch(), movableClock()];
    const oldKey = (await ensureRecord(await openTestCore({ dataDir }))).current.held?.key;
    const open = (destroyKeys: boolean) =>
      openTestCore({ dataDir, keystore: keystore(), rotation: { destroyKeys } }, { clock });
    async function rotate({ rotation }: Awaited<ReturnType<typeof open>>) {
      await rotation.start();
      clock.advance(2 * DAY);
      await rotation.step();
      clock.advance(2 * DAY);
      const { record } = await rotation.step();
      expect(record.phase).toBe('stable');
      return record.current.held?.key ?? expect.unreachable();
    }
    const oldFile = join(dataDir, 'keys', `${oldKey?.reference}.pem`);

    const second = await rotate(await open(false));
    expect(keystore()).toMatchObject({ type: second.store });
    expect(existsSync(oldFile)).toBe(true);

    const core = await open(true);
    await rotate(core);
    expect(existsSync(oldFile)).toBe(false);
    await expect(core.keys.open(second)).rejects.toThrow(KEY_IS_GONE);
    expect((await check(core)).filter(({ result }) => result !== 'ok')).toEqual([]);
  });
}
