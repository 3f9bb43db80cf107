import { expect, test } from 'vitest';
import { enrolments } from '../../../src/enrolment/enrolments.js';
import { startServer, WEB, writeConfig } from '../../support/castellan.js';
import { openTestCa } from '../../support/pipeline.js';

test('fifty uses of one token at once, across two server processes, give one enrolment', async () => {
  const { core, joinToken } = await openTestCa();
  const config = writeConfig({ dataDir: core.config.dataDir });
  const servers = await Promise.all([startServer(config), startServer(config)]);
  const token = await joinToken(WEB);
  const roots = await servers[0].text('/bundle.pem');
  const outcomes = await Promise.all(
    Array.from({ length: 50 }, (_, n) =>
      servers[n % 2].request({ token, roots, timeout: 100_000 }).then(
        ({ id }) => id,
        ({ reason }) => reason,
      ),
    ),
  );
  await Promise.all(servers.map((server) => server.stop()));
  expect(outcomes.sort()).toEqual([WEB, ...Array(49).fill('token_spent')]);
  expect(await enrolments(core.store).list()).toHaveLength(1);
  expect(await core.ledger?.find({ limit: 10 })).toHaveLength(1);
});
