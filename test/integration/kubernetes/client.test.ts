import { afterAll, beforeAll, expect, test } from 'vitest';
import { inform } from '../../../src/kubernetes/informer.js';
import { startCluster, type TestCluster } from '../../support/cluster.js';
import { testContext } from '../../support/embedded.js';

let cluster: TestCluster;
beforeAll(async () => {
  cluster = await startCluster();
});
afterAll(() => cluster.stop());

test('an informer follows changes, knows when it is cut off, and catches up after a restart', async () => {
  const context = testContext();
  await cluster.pod('demo', 'first');
  await cluster.kubeconfigFor('demo', 'x', [{ apiGroups: [''], resources: ['pods'], verbs: ['get'] }]);
  const pods = inform(
    cluster.admin,
    { path: '/api/v1/pods', metadataOnly: true, topic: 'pods', map: ({ metadata }) => metadata.name },
    context,
  );
  await pods.started;
  expect([pods.fresh(), [...pods.items]]).toEqual([true, [['demo/first', 'first']]]);
  await cluster.pod('demo', 'second');
  await expect.poll(() => pods.items.size).toBe(2);

  await cluster.stopApiServer();
  await expect.poll(pods.fresh).toBe(false);
  expect([...context.problems.current().keys()]).toEqual(['pods']);
  await cluster.startApiServer();
  await cluster.deletePod('demo', 'first');
  await expect.poll(() => pods.fresh() && [...pods.items.keys()]).toEqual(['demo/second']);
  expect(context.problems.current().size).toBe(0);
  await pods.stop();
});
