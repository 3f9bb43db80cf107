import { LIMITS, pastLimit } from './limits.js';
import type { Source } from './manifest.js';

/** A part of a source that can be parsed alone, so that a fault in it hides nothing else and memory stays small. */
export interface Fragment {
  readonly file: string;
  readonly text: string;
  readonly firstLine: number;
  /** An item of a YAML List keeps its dash, so it parses as a sequence of one. */
  readonly listItem?: boolean;
}

type Span = readonly [start: number, end: number];

/** Cuts a source into its documents, and each List into its items. */
export function* split({ name, text }: Source): Generator<Fragment> {
  // Files joined with `cat` keep their byte order marks.
  const whole = { file: name, text: text.replace(/^\uFEFF/gm, '').replace(/\r\n?/g, '\n'), firstLine: 1 };
  const markers = whole.text.matchAll(/^(?:%(?:YAML|TAG) .*|---(?=\s|$)|\.\.\.(?=\s|$))/gm);
  const spans: Span[] = [];
  let start = 0;
  for (const { index, 0: marker } of markers) {
    if (spans.push([start, index]) > LIMITS.documents) throw pastLimit('documents', name);
    start = index + marker.length;
  }
  for (const document of cut(whole, [...spans, [start, whole.text.length]])) {
    if (/^\s*[{[]\s*["{]/.test(document.text)) yield* cut(document, jsonObjects(document));
    else yield* yamlItems(document);
  }
}

function* cut({ file, text, firstLine }: Fragment, spans: readonly Span[]): Generator<Fragment> {
  let line = firstLine;
  let newline = text.indexOf('\n');
  for (const [start, end] of spans) {
    for (; newline >= 0 && newline < start; newline = text.indexOf('\n', newline + 1)) line++;
    if (end > start) yield { file, text: text.slice(start, end), firstLine: line };
  }
}

function* yamlItems(document: Fragment): Generator<Fragment> {
  const { text } = document;
  const items = /^kind: *["']?List\b/m.test(text) && /^items: *\n( *)(?=- )/m.exec(text);
  // An alias may refer to another item. kubectl, whose Lists can be too large to parse whole, writes none.
  if (!items || (text.length <= LIMITS.documentBytes && /[:,[-] *\*\w/.test(text) && /\s&\w/.test(text)))
    return yield document;

  const starts: number[] = [];
  let end = text.length;
  const boundary = new RegExp(`^(?:(${items[1]}-\\s)|\\w)`, 'gm');
  boundary.lastIndex = items.index + 'items:'.length;
  for (const { index, 1: dash } of text.matchAll(boundary)) {
    if (starts.length >= LIMITS.documents) throw pastLimit('documents', document.file);
    if (dash === undefined) {
      end = index;
      break;
    }
    starts.push(index);
  }
  const spans = starts.map((start, i): Span => [start, starts[i + 1] ?? end]);
  for (const item of cut(document, spans)) yield { ...item, listItem: true };
  // What follows the items is the List's own fields, unless a `---` was left out.
  if (/^(?:spec|items):/m.test(text.slice(end))) yield* cut(document, [[end, text.length]]);
}

/** The objects in a stream of JSON values, arrays and Lists. Anything else is left whole, for the YAML parser. */
function jsonObjects({ file, text, firstLine }: Fragment): Span[] {
  const spans: Span[] = [];
  const open: { start: number; isList: boolean }[] = [];
  let items: Span[] = [];
  let lastString = '';
  for (const { index, 0: token } of text.matchAll(/"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[{}[\]]/g)) {
    if (token.startsWith('"')) lastString = token;
    else if (token === '{' || token === '[') {
      const isList = token === '[' && (open.length === 0 || (open.length === 1 && lastString === '"items"'));
      if (open.push({ start: index, isList }) > LIMITS.depth) throw pastLimit('depth', `${file}:${firstLine}`);
    } else {
      const closed = open.pop();
      if (!closed) return [[0, text.length]];
      if (open.at(-1)?.isList) items.push([closed.start, index + 1]);
      if (items.length + spans.length > LIMITS.documents) throw pastLimit('documents', file);
      if (open.length > 0) continue;
      const isList = closed.isList || (items.length > 0 && /"kind" *: *"List"/.test(text.slice(closed.start, index)));
      for (const span of isList ? items : [[closed.start, index + 1] as const]) spans.push(span);
      items = [];
    }
  }
  return open.length === 0 ? spans : [[0, text.length]];
}
