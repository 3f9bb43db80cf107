import type { CaContext } from '../ca/context.js';
import type { Rotation } from '../ca/rotation/rotate.js';
import type { ControllerSettings } from '../istio/controllers/settings.js';
import type { KubernetesContext } from '../kubernetes/context.js';
import type { Ledger } from '../store/ledger.js';

/** What admin operations work on. Each takes the part of it that it uses. */
export interface AdminContext extends CaContext, KubernetesContext {
  readonly config: { readonly controllers: ControllerSettings };
  readonly ledger?: Ledger;
  readonly rotation: Rotation;
}
