import { z } from 'zod';
import { duration } from '../../runtime/settings.js';
import { MINUTE } from '../../runtime/time.js';

export const rotationSettings = z
  .strictObject({
    auto: z.boolean().default(true),
    minWait: duration().prefault('1h'),
    clockSkew: duration(0).optional(),
    maxAge: duration().optional(),
    lifeLeft: duration().optional(),
    destroyKeys: z.boolean().default(false),
  })
  .transform((settings) => ({
    ...settings,
    clockSkew: settings.clockSkew ?? Math.min(2 * MINUTE, settings.minWait / 10),
  }));
