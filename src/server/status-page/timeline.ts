import type { AuthorityRecord } from '../../ca/record.js';
import { formatTime, MINUTE } from '../../runtime/time.js';
import { type Html, html } from './html.js';

export interface Bar {
  readonly from: number;
  readonly to: number;
  /** CSS classes. */
  readonly style: string;
  readonly title: string;
}

export interface Lane {
  readonly label: string;
  readonly bars: readonly Bar[];
}

/** The phases that the record's history tells of. The present one runs to `waitUntil` at least. */
export function phaseLane({ history, phase, waitUntil }: AuthorityRecord, now: number): Lane {
  const changes: { at: number; phase: AuthorityRecord['phase'] }[] = [];
  for (const { at, event } of history) {
    const afterAbort = changes.at(-1)?.phase === 'retiring' ? 'retiring' : 'stable';
    const phases = { started: 'publishing', switched: 'retiring', aborted: afterAbort } as const;
    if (event !== 'amended')
      changes.push({ at, phase: event in phases ? phases[event as keyof typeof phases] : 'stable' });
  }
  const end = phase === 'stable' ? now : Math.max(now, waitUntil);
  return {
    label: 'Rotation phase',
    bars: changes.map(({ at, phase: name }, index) => ({
      from: at,
      to: changes[index + 1]?.at ?? end,
      style: name,
      title: name,
    })),
  };
}

/** Lanes over a window around now. A root's years would flatten a rotation's hours, so bars run off its ends. */
export function timeline(lanes: readonly Lane[], now: number, reach: number): Html {
  const half = Math.max(reach, MINUTE);
  const percent = (time: number): number => Math.min(100, Math.max(0, 50 + (50 * (time - now)) / half));
  function bar({ from, to, style, title }: Bar): Html[] {
    const width = percent(to) - percent(from);
    if (to < now - half || from > now + half) return [];
    return [
      html`<rect class="${style}" x="${percent(from).toFixed(2)}%" width="${Math.max(0.2, width).toFixed(2)}%" y="3" height="14" rx="2"><title>${title}: ${formatTime(from)} to ${formatTime(to)}</title></rect>`,
    ];
  }
  const rows = lanes.map(
    ({ label, bars }) =>
      html`<span>${label}</span><svg height="20" role="img" aria-label="${label}">${bars.flatMap(bar)}<line class="now" x1="50%" x2="50%" y2="20"/></svg>`,
  );
  const stamp = (time: number): string => formatTime(time).slice(0, 16).replace('T', ' ');
  return html`<div class="lanes">${rows}<span></span><svg height="16"><text y="12">${stamp(now - half)}</text><text x="50%" y="12" text-anchor="middle">now</text><text x="100%" y="12" text-anchor="end">${stamp(now + half)}</text></svg></div>`;
}
