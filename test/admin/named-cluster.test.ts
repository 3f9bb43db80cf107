import { expect, test } from 'vitest';
import { importIstio } from '../../src/admin/istio.js';
import { rotate } from '../../src/admin/rotation.js';
import { DAY } from '../../src/runtime/time.js';
import { startStandIn } from '../support/api-server-stand-in.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore } from '../support/embedded.js';
import { istioCaSecret, istiodRoot } from '../support/istiod-ca.js';
import type { TestCa } from '../support/openssl.js';

/** As under the chart, it may not list Istio's remote secrets. */
async function caInNamedCluster(root: TestCa) {
  const { kubeconfig } = await startStandIn(({ reply }) => reply(403, { kind: 'Status', message: 'forbidden' }));
  const clock = movableClock();
  const settings = { kubernetes: { kubeconfig }, verifiers: [{ type: 'kubernetes', clusterId: 'production' }] };
  const core = await openTestCore(settings, { clock });
  await importIstio(core, { directory: scratch(istioCaSecret(root)), leafTtl: DAY });
  return { ...core, clock };
}

test("a cluster's name does not stop the rotation of a root that istiod made", async () => {
  const core = await caInNamedCluster(istiodRoot({ args: ['-subj', '/O=cluster.local'] }));
  expect((await rotate(core, 'start')).took).toBe('start');
  for (const step of ['switch', 'finish']) {
    core.clock.advance(2 * DAY);
    expect((await rotate(core, 'step')).took).toBe(step);
  }
});

test('it stops that of a root that was made elsewhere', async () => {
  const core = await caInNamedCluster(istiodRoot({ name: 'Root CA' }));
  await expect(rotate(core, 'start')).rejects.toThrow('this cluster is named production');
});
