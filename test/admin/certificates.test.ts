import { expect, test } from 'vitest';
import { listCertificates } from '../../src/admin/certificates.js';
import { formatTime, HOUR } from '../../src/runtime/time.js';
import { API, WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../support/embedded.js';

test('the list gives what was issued, newest first, and can be narrowed', async () => {
  const [dataDir, clock] = [scratch(), movableClock()];
  clock.advance(-HOUR);
  const ca = await startEmbedded({ dataDir }, { clock });
  const leaf = async (options) => (await ca.request(options)).chain[0];
  const expired = await leaf({ token: 'web-token', ttl: 1000 });
  const [web, api] = [await leaf({ token: 'web-token' }), await leaf({ token: 'api-token', keyType: 'P-384' })];
  const core = await openTestCore({ dataDir });

  expect(await listCertificates(core, { limit: 3 })).toMatchObject({
    certificates: [
      { serial: api.serial, id: API, notAfter: formatTime(api.notAfter), keyType: 'P-384', verifier: 'static-token' },
      { serial: web.serial, id: WEB },
      { serial: expired.serial, id: WEB },
    ],
    more: false,
  });
  const { certificates } = await listCertificates(core, { id: WEB, valid: true, limit: 3 });
  expect(certificates).toMatchObject([{ serial: web.serial }]);
  await expect(listCertificates({ ...core, ledger: undefined }, { limit: 1 })).rejects.toThrow('keeps no ledger');
});
