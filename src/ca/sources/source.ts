import type { Certificate } from '../../pki/certificate.js';
import type { Issuer } from '../issuers/issuer.js';
import type { Generation } from '../record.js';

/** Material that someone else manages, as it is at one moment. */
export interface SourceSnapshot {
  readonly generation: Generation;
  readonly issuer: Issuer;
}

/** Where generations come from: one `authority` block of the configuration. */
export interface Source {
  readonly mode: Generation['mode'];
  /** Names the material in messages. */
  readonly origin: string;
  /**
   * Present where files or an upstream supply the material. It is polled, and gives the same object for as long as
   * nothing has changed. If it throws, the last good snapshot stays in use.
   */
  snapshot?(): Promise<SourceSnapshot>;
  /** Present where we make the material ourselves. With `existing`, it uses the key that the settings name, if any. */
  create?(keyName: string, options: { existing: boolean }): Promise<Generation>;
  /**
   * Present with `snapshot`. It puts a new issuer through the trial against `roots`, and gives that issuer's warnings.
   * This has an upstream sign, which `snapshot` never does.
   */
  check?(roots: readonly Certificate[]): Promise<readonly string[]>;
  close?(): Promise<void>;
}
