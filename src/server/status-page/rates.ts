import { type Clock, SECOND } from '../../runtime/time.js';
import { type Html, html } from './html.js';

export interface Totals {
  readonly issued: number;
  readonly refused: number;
}

export const SAMPLE_INTERVAL = 5 * SECOND;
const SAMPLES = 120;
const SAMPLES_IN_A_MINUTE = 12;

export interface Rates {
  /** Notes the running totals. */
  sample(totals: Totals): void;
  /** Per second, over the last minute. */
  recent(): Totals;
  /** The last ten minutes. */
  chart(): Html;
}

export function trackRates(clock: Clock): Rates {
  const samples = [{ at: clock(), issued: 0, refused: 0 }];

  function between(from: number, to: number): Totals {
    const [first, last] = [samples[Math.max(0, from)], samples[to]];
    const seconds = first && last ? (last.at - first.at) / SECOND : 0;
    // Totals fall when a worker is replaced.
    const rate = (name: keyof Totals): number =>
      first && last && seconds > 0 ? Math.max(0, last[name] - first[name]) / seconds : 0;
    return { issued: rate('issued'), refused: rate('refused') };
  }

  return {
    sample(totals) {
      if (samples.push({ at: clock(), ...totals }) > SAMPLES + 1) samples.shift();
    },
    recent: () => between(samples.length - 1 - SAMPLES_IN_A_MINUTE, samples.length - 1),
    chart() {
      const rates = samples.slice(1).map((_, index) => between(index, index + 1));
      const peak = Math.max(1, ...rates.map(({ issued, refused }) => issued + refused));
      const bars = rates.map(({ issued, refused }, index) => {
        const x = SAMPLES - rates.length + index;
        const [low, high] = [(100 * issued) / peak, (100 * refused) / peak];
        return html`<rect class="issued" x="${x}" width="0.8" y="${100 - low}" height="${low}"/><rect class="refused" x="${x}" width="0.8" y="${100 - low - high}" height="${high}"/>`;
      });
      return html`<svg height="70" viewBox="0 0 ${SAMPLES} 100" preserveAspectRatio="none" role="img" aria-label="Requests a second">${bars}</svg>
<p class="soft"><span class="good">■</span> issued <span class="bad">■</span> refused. The top is ${peak.toFixed(1)} a second.</p>`;
    },
  };
}
