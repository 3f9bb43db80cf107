import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { path } from '../../runtime/settings.js';

export const tokenFileSettings = z.strictObject({ type: z.literal('token-file'), path });

/** Read afresh for each call, since whatever writes the file replaces the token before it expires. */
export async function tokenFromFile(settings: z.output<typeof tokenFileSettings>): Promise<string> {
  const token = (await readFile(settings.path, 'utf8')).trim();
  if (token === '') throw new Error(`${settings.path} is empty; put the token in it`);
  if (!/^[ -~]+$/.test(token)) throw new Error(`${settings.path} must hold only the token, on one line, as UTF-8`);
  return token;
}
