import { z } from 'zod';
import { secureUrl } from '../runtime/http-text.js';
import { address, path, spiffeId, trustDomain } from '../runtime/settings.js';
import { servingFilesSettings } from '../server/serving-files.js';

const MAX_PEERS = 100;

const url = secureUrl.refine((text) => text.startsWith('https:'), 'must use https://');

const peer = z.discriminatedUnion('profile', [
  z.strictObject({ trustDomain, url, profile: z.literal('https_web'), caFile: path.optional() }),
  z.strictObject({
    trustDomain,
    url,
    profile: z.literal('https_spiffe'),
    endpointId: spiffeId,
    bundleFile: path.optional(),
  }),
]);

const endpoint = z.strictObject({ listen: address, certificate: servingFilesSettings.optional() });

export const federationSettings = z.strictObject({
  endpoint: endpoint.optional(),
  peers: z
    .array(peer)
    .max(MAX_PEERS)
    .refine(
      (peers) => new Set(peers.map((each) => each.trustDomain)).size === peers.length,
      'names a trust domain twice; keep one entry for each',
    )
    .default([]),
});

export type FederationSettings = z.output<typeof federationSettings>;
export type PeerSettings = z.output<typeof peer>;
export type EndpointSettings = z.output<typeof endpoint>;
