import type { Figures } from './measure.js';

export const whole = (value: number) => Math.round(value).toLocaleString('en-US');

/** Prints a Markdown table. */
export function printTable(title: string, header: string[], rows: unknown[][]) {
  const line = (cells: unknown[]) => `| ${cells.join(' | ')} |`;
  console.log([`\n### ${title}\n`, line(header), line(header.map(() => '---')), ...rows.map(line)].join('\n'));
}

const FLOOR = 'An empty call, grpc-js';

const COLUMNS: Record<string, (figures: Figures, floor: Figures) => string> = {
  Server: ({ name }) => name,
  Signer: ({ signer = '' }) => signer,
  Seconds: ({ seconds }) => seconds.toFixed(1),
  'Calls/s': ({ rate }) => whole(rate),
  'CPU, µs each': ({ cpu }) => whole(cpu),
  'Times the floor': ({ cpu }, floor) => (cpu / floor.cpu).toFixed(2),
  'p50 / p99, ms': ({ p50, p99 }) => `${whole(p50)} / ${whole(p99)}`,
  'Peak RSS, MB': ({ peakRss }) => whole(peakRss),
  TokenReviews: ({ reviews, issued }) => (reviews === undefined ? '' : (reviews / issued).toFixed(2)),
  Retries: ({ retries }) => whole(retries),
  Failed: ({ failed }) => whole(failed),
};

export function printFigures(title: string, rows: Figures[], { storm = false } = {}) {
  const floor = rows.find(({ name }) => name === FLOOR);
  const omitted = [
    ...(storm ? ['Calls/s', 'p50 / p99, ms'] : ['Seconds', 'Retries']),
    ...(rows[0].reviews === undefined ? ['TokenReviews'] : []),
    ...(floor ? [] : ['Times the floor']),
  ];
  const columns = Object.entries(COLUMNS).filter(([name]) => !omitted.includes(name));
  printTable(
    title,
    columns.map(([name]) => name),
    rows.map((figures) => columns.map(([, cell]) => cell(figures, floor))),
  );
  const generator = rows.map(({ generatorCpu }) => generatorCpu);
  console.log(
    `\nThe load generator took ${whole(Math.min(...generator))} to ${whole(Math.max(...generator))} µs a call.`,
  );
}

const verdicts: string[][] = [];

export function judge(measure: string, target: string, measured: string, met: boolean) {
  verdicts.push([measure, target, measured, met ? 'met' : '**missed**']);
}

export const printVerdicts = () => printTable('Targets', ['Measure', 'Target', 'Measured', 'Result'], verdicts);
