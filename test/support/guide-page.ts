import { readFileSync } from 'node:fs';

// What a guide's Markdown tells a test:
//
//   A `sh` block                          is run, and every command in it must succeed.
//   A `text` block that comes next        is its output. Each line must be there, in order; `…` stands for anything.
//   A block that opens with `# NAME.yaml` is merged into that file.
//
// A comment on the line above a block changes that:
//
//   <!-- test: skip REASON -->   It is not run.
//   <!-- test: exit 3 -->        A command in it must end with that code.
//   <!-- test: retry -->         It is run again until it passes, as a reader would while a server starts.
//   <!-- test: retry, exit 3 --> Both.

export interface Step {
  readonly heading: string;
  readonly line: number;
  readonly text: string;
  /** Set if `text` is settings for this file, and not commands. */
  readonly file?: string;
  readonly exit: number;
  readonly retry: boolean;
  output?: string;
}

const HEADING_OR_BLOCK =
  /^#+ (?<title>[^\n]+)|^(?: *<!-- test: (?<mark>[^\n]*?) -->\n+)?(?<indent> *)```(?<language>\w*)\n(?<body>.*?)^\k<indent>```/gms;

export function readSteps(path: string): Step[] {
  const page = readFileSync(path, 'utf8');
  const steps: Step[] = [];
  let heading = '';
  let previous: Step | undefined;
  for (const { groups = {}, index } of page.matchAll(HEADING_OR_BLOCK)) {
    const { title, mark = '', indent, language, body = '' } = groups;
    const line = page.slice(0, index).split('\n').length;
    if (!/^(|skip \S.*|(retry, )?exit \d+|retry)$/.test(mark))
      throw new Error(`${path}:${line}: unknown mark "${mark}"`);
    const text = body.replace(new RegExp(`^${indent}`, 'gm'), '');
    const file = language === 'yaml' ? /^# (\S+\.yaml)\n/.exec(text)?.[1] : undefined;
    heading = title ?? heading;
    if (language === 'text' && previous) previous.output = text;
    previous = undefined;
    if (mark.startsWith('skip') || (language !== 'sh' && !file)) continue;
    previous = {
      heading,
      line,
      text,
      file,
      exit: Number(/exit (\d+)/.exec(mark)?.[1] ?? 0),
      retry: mark.startsWith('retry'),
    };
    steps.push(previous);
  }
  return steps;
}

/** The first line of `expected` that `output` lacks. The width of a gap is not compared. */
export function missingLine(expected: string, output: string): string | undefined {
  const linesOf = (text: string) => text.split('\n').map((line) => line.trim().replace(/\s+/g, ' '));
  let rest = linesOf(output);
  return linesOf(expected)
    .filter((line) => line !== '' && line !== '…')
    .find((line) => {
      const pattern = new RegExp(`^${line.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&').replaceAll('…', '.*')}$`);
      const at = rest.findIndex((candidate) => pattern.test(candidate));
      rest = rest.slice(at + 1);
      return at < 0;
    });
}
