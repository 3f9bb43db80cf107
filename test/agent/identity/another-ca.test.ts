import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { enroll } from '../../../src/agent/identity/enroll.js';
import { MINUTE } from '../../../src/runtime/time.js';
import { readIdentity, startAgentCa, startSteppedAgent } from '../../support/agent.js';
import { API, WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';

const FOREIGN = 'spiffe://other.example/vm/web';

/** A directory that is enrolled with a CA of its own. */
async function enrolled(keyType?) {
  const [ca, out] = [await startAgentCa(), scratch()];
  return { ca, out, first: await enroll({ server: ca.address, token: await ca.token(), directory: out, keyType }) };
}
const events = (agent) => agent.log.map(({ msg }) => msg);

test("a token of another trust domain changes nothing, and is still good for the operator's enroll", async () => {
  const { out } = await enrolled('P-384');
  const other = await startAgentCa({ trustDomain: 'other.example', verifiers: [{ type: 'join-token' }] });
  const [before, token] = [readIdentity(out).chain, await other.token(FOREIGN)];
  const agent = await startSteppedAgent({ servers: [other.address], token, out });
  await agent.logged(
    /credential is for spiffe:\/\/other.example\/vm\/web, but this machine is in trust domain cluster.local/,
  );
  expect((await agent.after(MINUTE)).id).toBe(WEB);
  expect(readIdentity(out).chain).toBe(before);
  expect(events(agent)).not.toContain('renewed');
  expect(other.server.audit().filter(({ verifier }) => verifier === 'join-token')).toHaveLength(1);

  await agent.stop();
  expect((await enroll({ server: other.address, token, directory: out })).id).toBe(FOREIGN);
});

test('a token of another CA in the same trust domain is a new enrolment, with a warning that names both roots', async () => {
  const { out, first } = await enrolled();
  const other = await startAgentCa();
  const agent = await startSteppedAgent({ servers: [other.address], token: await other.token(), out });
  expect(await agent.logged(/^enrolled again, under a root that is new to this machine/)).toMatchObject({
    previousRoot: first.roots[0].fingerprint,
    root: (await other.server.request()).roots[0].fingerprint,
  });
  expect(events(agent)).not.toContain('renewed');
});

test('a fall back to a token for another ID is not called a renewal', async () => {
  const ca = await startAgentCa({ verifiers: [{ type: 'join-token' }] });
  const path = join(scratch({ token: await ca.token() }), 'token');
  const credential = { type: 'token-file', path };
  const agent = await startSteppedAgent({ servers: [ca.address], credential, out: scratch() });
  await agent.svid();
  writeFileSync(path, await ca.token(API));
  await agent.whenDue();
  expect(await agent.logged(/^enrolled again$/)).toMatchObject({ id: API, previousId: WEB });
  expect(events(agent)).not.toContain('renewed');
});
