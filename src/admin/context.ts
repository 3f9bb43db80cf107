import type { z } from 'zod';
import type { CaContext } from '../ca/context.js';
import type { Issuer } from '../ca/issuers/issuer.js';
import type { Rotation } from '../ca/rotation/rotate.js';
import type { SourceSettings } from '../ca/sources/registry.js';
import type { Rule } from '../issuance/rules.js';
import type { ControllerSettings } from '../istio/controllers/settings.js';
import type { JwtSettings } from '../jwt/settings.js';
import type { KubernetesContext } from '../kubernetes/context.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import type { verifierSettings } from '../verifiers/registry.js';
import type { Scope } from './scope.js';

/** The settings that admin operations read. */
export interface AdminSettings {
  readonly authority: SourceSettings & { readonly next?: SourceSettings };
  readonly controllers: ControllerSettings;
  readonly jwt: JwtSettings;
  readonly policy: readonly Rule[];
  readonly rotation: { readonly minWait: number };
  readonly server: { readonly id: SpiffeId; readonly names: readonly string[] };
  readonly store: { readonly type: string };
  readonly verifiers: readonly z.output<typeof verifierSettings>[];
}

/** What admin operations work on. Each takes the part of it that it uses, returns data, and never prints. */
export interface AdminContext extends CaContext, KubernetesContext {
  readonly config: AdminSettings;
  readonly rotation: Rotation;
  /** Set for an enroller. */
  readonly scope?: Scope;
  /** Set in a server, whose sources must be polled by nobody else. It gives undefined while it cannot sign. */
  runningIssuer?(): Issuer | undefined;
}

/** The part of {@link AdminContext} with these fields. */
export type Using<Field extends keyof AdminContext> = Pick<AdminContext, Field>;
