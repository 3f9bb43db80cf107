import type { Figures } from './measure.js';

export const whole = (value: number) => Math.round(value).toLocaleString('en-US');

/** Prints a Markdown table. */
export function printTable(title: string, header: string[], rows: unknown[][]) {
  const line = (cells: unknown[]) => `| ${cells.join(' | ')} |`;
  console.log([`\n### ${title}\n`, line(header), line(header.map(() => '---')), ...rows.map(line)].join('\n'));
}

const COLUMNS: Record<string, (figures: Figures) => string> = {
  Server: ({ name }) => name,
  Signer: ({ signer }) => signer,
  Seconds: ({ seconds }) => seconds.toFixed(1),
  'Certificates/s': ({ rate }) => whole(rate),
  'Server CPU, µs each': ({ cpu }) => whole(cpu),
  'Generator CPU, µs each': ({ generatorCpu }) => whole(generatorCpu),
  'p50 / p99, ms': ({ p50, p99 }) => `${whole(p50)} / ${whole(p99)}`,
  'Peak RSS, MB': ({ peakRss }) => whole(peakRss),
  'TokenReviews each': ({ reviews, issued }) => (reviews / issued).toFixed(2),
  Retries: ({ retries }) => whole(retries),
  Failed: ({ failed }) => whole(failed),
};

export function printFigures(title: string, rows: Figures[], { storm = false } = {}) {
  const omitted = [
    ...(storm ? [] : ['Seconds', 'Retries']),
    ...(rows[0].reviews === undefined ? ['TokenReviews each'] : []),
  ];
  const columns = Object.entries(COLUMNS).filter(([name]) => !omitted.includes(name));
  printTable(
    title,
    columns.map(([name]) => name),
    rows.map((figures) => columns.map(([, cell]) => cell(figures))),
  );
}

const verdicts: string[][] = [];

export function judge(measure: string, target: string, measured: string, met: boolean) {
  verdicts.push([measure, target, measured, met ? 'met' : '**missed**']);
}

export const printVerdicts = () => printTable('Targets', ['Measure', 'Target', 'Measured', 'Result'], verdicts);
