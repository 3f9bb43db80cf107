import type { Feature } from './serve.js';

/** The Kubernetes controllers, if any is enabled. */
export const controllers: Feature = async ({ core, authority, pipeline, metrics, cleanup, crls }) => {
  const settings = core.config.controllers;
  const { rootConfigMap, istiodTls, citadelSecrets } = settings;
  if (![rootConfigMap, istiodTls, citadelSecrets].some(({ enabled }) => enabled)) return {};

  const { standForLeader } = await import('../controllers/leader.js');
  const cluster = await core.kubernetes();
  const { leading, stop } = standForLeader(settings, { ...core, cluster, authority, pipeline, crls });
  cleanup.add(stop);
  metrics.gauge('castellan_controllers_leader', '1 while this replica holds the Lease.', () => [[Number(leading())]]);
  return {};
};
