import { expect, test } from 'vitest';
import { requireRecord } from '../../src/ca/continuity/creation.js';
import { trustOf } from '../../src/ca/trust.js';
import { refuseForeignMesh } from '../../src/istio/controllers/roots.js';
import { MANAGED_BY } from '../../src/kubernetes/secrets.js';
import { startStandIn } from '../support/api-server-stand-in.js';
import { scratch } from '../support/directory.js';
import { openTestCore } from '../support/embedded.js';
import { cacerts, makeCa } from '../support/openssl.js';

const [ours, theirs] = [makeCa(), makeCa({ name: 'Theirs' })];
const files = cacerts(makeCa({}, ours));

/** Judges a cluster whose root ConfigMap has `roots`. */
async function judge(which: 'own' | 'remote', roots: string, labels = {}) {
  const metadata = { namespace: 'istio-system', name: 'istio-ca-root-cert', labels };
  const { kubeconfig } = await startStandIn(({ reply }) => reply(200, { metadata, data: { 'root-cert.pem': roots } }));
  const authority = { mode: 'intermediate', directory: scratch(files) };
  const core = await openTestCore({ authority, kubernetes: { kubeconfig } });
  const record = await requireRecord(core);
  const view = () => ({ record, trust: trustOf(record, core.clock()) });
  return refuseForeignMesh(await core.kubernetes(), core.config.controllers, { view }, which);
}

test('a remote cluster that trusts our root beside its own is left alone', async () => {
  await expect(judge('remote', theirs.cert + ours.cert)).rejects.toThrow(
    'shows a mesh that also trusts "O=Example, CN=Theirs", which is not a root of this CA',
  );
});

test("another mesh's root alone is refused, whoever wrote it", async () => {
  await expect(judge('remote', theirs.cert, MANAGED_BY)).rejects.toThrow('trusts only "O=Example, CN=Theirs"');
});

test.each([
  ['a remote cluster with only our root', 'remote', ours.cert, {}],
  ['a root added to what we wrote in a remote cluster', 'remote', ours.cert + theirs.cert, MANAGED_BY],
  ['a root added in our own cluster', 'own', ours.cert + theirs.cert, {}],
] as const)('%s is ours to keep up to date', async (_, which, roots, labels) => {
  await expect(judge(which, roots, labels)).resolves.toBeUndefined();
});
