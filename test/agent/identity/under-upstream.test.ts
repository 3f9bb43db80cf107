import { test } from 'vitest';
import { addRevocation } from '../../../src/admin/revocations.js';
import { enrolAndRenew, startAgentCa } from '../../support/agent.js';
import { startSigner } from '../../support/signer.js';

test.each(['ra', 'intermediate'])(
  'an agent stays enrolled under an upstream in %s mode, until revoked',
  async (mode) => {
    const signer = await startSigner();
    const ca = await startAgentCa({ authority: signer[mode] });
    const { agent } = await enrolAndRenew(ca, signer.ca.root);
    await addRevocation(ca.core, { serial: ca.server.audit()[0].serial });
    await ca.restart();
    await agent.whenDue();
    await agent.logged(/revoked/);
  },
);
