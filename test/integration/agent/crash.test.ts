import { existsSync, watch } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { launchAgent, readIdentity, startAgentCa } from '../../support/agent.js';
import { WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { opensslVerify } from '../../support/openssl.js';
import { seeded } from '../../support/random.js';

test('an agent killed at random points never leaves a mismatched key and chain, and always resumes', async () => {
  const ca = await startAgentCa({ certificates: { maxTtl: '2s' } });
  const [out, token, random] = [scratch(), await ca.token(), seeded(4)];
  const flags = ['--server', ca.address, '--out', out, '--sds-socket', join(scratch(), 'sds')];
  const isEnrolled = () => existsSync(join(out, 'cert-chain.pem'));

  for (let round = 0; round < 16; round++) {
    // The kill follows some change to the directory, so it falls among the writes. The first rounds end early, around
    // the moment at which the token, which has one use, is spent.
    let changesLeft = round < 6 ? 2 + 2 * round : random.between(1, 30);
    const watcher = watch(out, () => --changesLeft === 0 && agent.child.kill('SIGKILL'));
    const agent = launchAgent(isEnrolled() ? flags : [...flags, '--token', token]);
    expect(await agent.exited, agent.output.stderr).toBeNull();
    watcher.close();
    if (!isEnrolled()) continue;
    const { chain, roots, leaf } = readIdentity(out);
    expect(opensslVerify(chain, roots, '-no_check_time')).toBe('OK');
    expect(leaf.subjectAltName).toBe(`URI:${WEB}`);
    expect(agent.output.stderr).not.toContain('refused');
  }

  const agent = launchAgent(flags);
  await agent.logged('renewed');
  expect(await agent.stop()).toBe(0);
});
