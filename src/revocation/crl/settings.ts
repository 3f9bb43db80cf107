import { z } from 'zod';
import { path } from '../../runtime/settings.js';

export const crlSettings = z.strictObject({
  /** The operator's lists. A `ca-crl.pem` in an authority's directory is read without being named here. */
  file: path.optional(),
  sign: z.boolean().default(false),
});
