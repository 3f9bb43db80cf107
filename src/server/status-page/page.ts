import { createHash } from 'node:crypto';
import type { AuthorityView } from '../../ca/authority.js';
import type { Plan } from '../../ca/rotation/planner.js';
import { type Certificate, distinct } from '../../pki/certificate.js';
import { describeKey } from '../../pki/signer.js';
import { VERSION } from '../../runtime/package.js';
import { formatDuration, formatTime } from '../../runtime/time.js';
import type { Page } from '../http.js';
import { type Html, html } from './html.js';
import type { Rates } from './rates.js';
import { STYLE } from './style.js';
import { type Lane, phaseLane, timeline } from './timeline.js';

/** All that the page shows. It has no identity in it, and of a problem only the topic, since its text might. */
export interface Status extends AuthorityView {
  readonly now: number;
  readonly maxTtl: number;
  readonly notReadyReason?: string;
  readonly problems: readonly string[];
  /** Absent if it cannot be worked out just now. */
  readonly plan?: Plan;
  readonly rates: Rates;
}

const POLICY = `default-src 'none'; img-src data:; style-src 'sha256-${createHash('sha256').update(STYLE).digest('base64')}'; frame-ancestors 'none'`;

interface Row {
  readonly certificate: Certificate;
  readonly kind: 'issuer' | 'intermediate' | 'root';
  readonly role: string;
  readonly signs: boolean;
}

/** From the leaves' signer up, and then the other roots of the trust bundle. */
function rowsOf({ record, trust, issuer }: Status): Row[] {
  const idleRole = { stable: 'Also trusted', publishing: 'Coming root', retiring: 'Outgoing root' }[record.phase];
  return distinct([...(issuer?.path ?? []), ...trust.roots]).map((certificate, index): Row => {
    const { caId } = certificate;
    if (record.current.anchors.includes(caId)) return { certificate, kind: 'root', role: 'Signing root', signs: true };
    if (trust.roots.some((root) => root.caId === caId)) {
      return {
        certificate,
        kind: 'root',
        role: record.other?.anchors.includes(caId) ? idleRole : 'Also trusted',
        signs: false,
      };
    }
    return issuer?.delegated && index === 0
      ? { certificate, kind: 'issuer', role: 'Delegated issuer', signs: true }
      : { certificate, kind: 'intermediate', role: 'Intermediate', signs: true };
  });
}

function tile(name: string, value: string, note: string): Html {
  return html`<div class="tile"><dt>${name}</dt><dd>${value}<small>${note}</small></dd></div>`;
}

function nextStep({ plan, now }: Status): string {
  if (!plan) return 'the next step is not known';
  if (!Number.isFinite(plan.dueAt)) return 'none is scheduled';
  return plan.dueAt <= now ? `${plan.step} is due` : `${plan.step} in ${formatDuration(plan.dueAt - now)}`;
}

function chainRow({ certificate, role }: Row, now: number): Html {
  const { name, publicKey, notAfter } = certificate;
  const left = notAfter > now ? html`${formatDuration(notAfter - now)}` : html`<span class="bad">expired</span>`;
  return html`<tr><td>${role}</td><td class="subject">${name}</td><td>${describeKey(publicKey)}</td><td>${formatTime(notAfter)}</td><td>${left}</td></tr>`;
}

function laneOf({ certificate, kind, role, signs }: Row, { record }: Status): Lane {
  const { name, notBefore, notAfter, caId } = certificate;
  const leaving = record.phase === 'retiring' && record.other?.anchors.includes(caId);
  const to = leaving ? Math.min(notAfter, record.waitUntil) : notAfter;
  return { label: role, bars: [{ from: notBefore, to, style: signs ? kind : `${kind} idle`, title: name }] };
}

export function statusPage(status: Status): Page {
  const { record, issuer, now, maxTtl, notReadyReason, problems, plan, rates } = status;
  const rows = rowsOf(status);
  const { issued, refused } = rates.recent();
  const lanes = [...rows.map((row) => laneOf(row, status)), phaseLane(record, now)];
  const warnings = [...(plan?.alarm ? [plan.alarm] : []), ...problems.map((topic) => `${topic}: see the log`)];

  const page = html`<!doctype html>
<html lang="en">
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="15"><link rel="icon" href="data:,">
<title>Castellan: ${record.trustDomain}</title>
<style>${{ markup: STYLE }}</style>
<header><h1>${record.trustDomain}</h1><span class="soft">Castellan, ${record.current.mode}</span>
<strong class="${notReadyReason ? 'bad' : 'good'}">● ${notReadyReason ? `Not signing: ${notReadyReason}` : 'Signing'}</strong></header>
<main>
<dl class="tiles">
${tile('Rotation', record.phase, nextStep(status))}
${tile('Can sign for', formatDuration((issuer?.notAfter ?? now) - now), issuer?.delegated ? 'if the issuer is not renewed' : 'until the chain expires')}
${tile('Issued', `${issued.toFixed(1)}/s`, 'over the last minute')}
${tile('Refused', `${refused.toFixed(1)}/s`, 'over the last minute')}
</dl>
${warnings.length > 0 ? html`<section><h2 class="bad">Needs attention</h2>${warnings.map((text) => html`<div>${text}</div>`)}</section>` : ''}
<section><h2>Chain and roots</h2>
<table><thead><tr><th>Role</th><th>Subject</th><th>Key</th><th>Expires</th><th>Time left</th></tr></thead>
<tbody>${rows.map((row) => chainRow(row, now))}</tbody></table></section>
<section><h2>Timeline</h2>${timeline(lanes, now, Math.max(3 * maxTtl, 1.2 * (record.waitUntil - now)))}
<p class="soft"><span class="good">■</span> stable <span class="wait">■</span> publishing <span class="turn">■</span> retiring. A pale root is trusted but does not sign.</p></section>
<section><h2>Requests in the last ten minutes</h2>${rates.chart()}</section>
</main>
<footer>Version ${VERSION}, as of ${formatTime(now)}. <a href="bundle.pem">bundle.pem</a> · <a href="metrics">metrics</a></footer>
</html>
`;
  return { type: 'text/html; charset=utf-8', headers: { 'content-security-policy': POLICY }, body: page.markup };
}
