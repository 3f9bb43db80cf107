import { z } from 'zod';
import { path } from '../runtime/settings.js';

export const accessSettings = z.strictObject({
  directories: z.array(path).default([]),
  cluster: z.boolean().default(false),
});

export type AccessSettings = z.output<typeof accessSettings>;

export const distributes = ({ directories, cluster }: AccessSettings): boolean => cluster || directories.length > 0;
