import { addressBehindTunnel } from './address-behind-tunnel.js';
import { admitsNothing } from './admits-nothing.js';
import { allowEverything } from './allow-everything.js';
import { allowShadowed } from './allow-shadowed.js';
import { ambientPortMode } from './ambient-port-mode.js';
import { leftToZtunnel } from './beyond-ztunnel.js';
import { callerOutsideMesh } from './caller-outside-mesh.js';
import { callerSkipsMtls } from './caller-skips-mtls.js';
import type { Check } from './check.js';
import { contradictoryRule } from './contradictory-rule.js';
import { customProvider } from './custom-provider.js';
import { duplicate, invalid, unknownField, unreadable } from './documents.js';
import { dryRunValue } from './dry-run-value.js';
import { hostWithoutPort } from './host-without-port.js';
import { httpAllowOnTcp } from './http-allow-on-tcp.js';
import { httpDenyOnTcp } from './http-deny-on-tcp.js';
import { identityWithoutMtls } from './identity-without-mtls.js';
import { impossibleValue } from './impossible-value.js';
import { literalAsterisk } from './literal-asterisk.js';
import { mtlsToPlaintext } from './mtls-to-plaintext.js';
import { negationsCancel } from './negations-cancel.js';
import { neverIssued } from './never-issued.js';
import { notModelled } from './not-modelled.js';
import { oldKind } from './old-kind.js';
import { pathDenyBypass } from './path-deny-bypass.js';
import { peerAuthenticationIgnored } from './peer-authentication-ignored.js';
import { plaintextEscapes } from './plaintext-escapes.js';
import { plaintextToStrict } from './plaintext-to-strict.js';
import { secureNaming } from './secure-naming.js';
import { selectsNothing } from './selects-nothing.js';
import { serverFirst } from './server-first.js';
import { spiffePrefix } from './spiffe-prefix.js';
import { splitRule } from './split-rule.js';
import { targetNotEnforced } from './target-not-enforced.js';
import { tokenNotRequired } from './token-not-required.js';
import { tokenUnverifiable } from './token-unverifiable.js';
import { unknownCaller } from './unknown-caller.js';
import { untrustedDomain } from './untrusted-domain.js';
import { waypointBypass } from './waypoint-bypass.js';
import { waypointRefused } from './waypoint-refused.js';
import { wrongPort } from './wrong-port.js';

/** In the order of the reference. */
export const CHECKS: readonly Check[] = [
  unreadable,
  unknownField,
  invalid,
  duplicate,
  identityWithoutMtls,
  plaintextEscapes,
  callerOutsideMesh,
  callerSkipsMtls,
  plaintextToStrict,
  mtlsToPlaintext,
  secureNaming,
  wrongPort,
  peerAuthenticationIgnored,
  serverFirst,
  spiffePrefix,
  untrustedDomain,
  literalAsterisk,
  impossibleValue,
  contradictoryRule,
  unknownCaller,
  neverIssued,
  hostWithoutPort,
  pathDenyBypass,
  splitRule,
  negationsCancel,
  allowEverything,
  allowShadowed,
  selectsNothing,
  admitsNothing,
  httpDenyOnTcp,
  httpAllowOnTcp,
  customProvider,
  dryRunValue,
  tokenNotRequired,
  tokenUnverifiable,
  leftToZtunnel,
  targetNotEnforced,
  waypointRefused,
  waypointBypass,
  addressBehindTunnel,
  ambientPortMode,
  oldKind,
  notModelled,
];
