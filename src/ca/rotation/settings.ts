import { z } from 'zod';
import { duration } from '../../runtime/settings.js';
import { MINUTE } from '../../runtime/time.js';

const caName = z.string().regex(/^[\w.-]{1,63}$/, 'must be up to 63 letters, digits, dots, hyphens and underscores');

const sharedRoot = z
  .strictObject({ name: caName, peers: z.array(caName).min(1, 'needs a peer; with none, set sharedRoot to false') })
  .refine(({ name, peers }) => !peers.includes(name), { path: ['peers'], error: "must leave out this CA's own name" });

/** This CA, and the others that sign under its root. */
export type SharedRoot = z.output<typeof sharedRoot>;

export const rotationSettings = z
  .strictObject({
    auto: z.boolean().default(true),
    minWait: duration().prefault('1h'),
    clockSkew: duration(0).optional(),
    maxAge: duration().optional(),
    lifeLeft: duration().optional(),
    destroyKeys: z.boolean().default(false),
    sharedRoot: z
      .union([z.literal(false), sharedRoot], { error: 'must be false, or as in { name: west, peers: [east] }' })
      .optional(),
  })
  .transform((settings) => ({
    ...settings,
    clockSkew: settings.clockSkew ?? Math.min(2 * MINUTE, settings.minWait / 10),
  }));
