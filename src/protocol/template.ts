/** Text with `{name}` placeholders, in parts that a separator divides: path segments, or DNS labels. */
export interface Template {
  readonly text: string;
  readonly names: readonly string[];
  /** Throws if a value is missing, or if `fits` says that it would not stay within its part. */
  fill(values: Readonly<Record<string, string>>, fits: (value: string) => boolean): string;
}

const PLACEHOLDER = /\{(\w+)\}/g;

/** `check` sees the text with a letter for each placeholder, and throws if that is not of the wanted form. */
export function parseTemplate(text: string, separator: string, check: (sample: string) => unknown): Template {
  const namesIn = (part: string): string[] => [...part.matchAll(PLACEHOLDER)].map(([, name = '']) => name);
  const crowded = text.split(separator).find((part) => namesIn(part).length > 1);
  if (crowded) {
    throw new Error(`different values could make ${crowded} read the same; put "${separator}" between placeholders`);
  }
  check(text.replace(PLACEHOLDER, 'x'));
  return {
    text,
    names: namesIn(text),
    fill: (values, fits) =>
      text.replace(PLACEHOLDER, (_placeholder, name: string) => {
        const value = Object.hasOwn(values, name) ? values[name] : undefined;
        if (value === undefined) throw new Error(`${text} needs ${name}, which this caller does not have`);
        if (!fits(value)) throw new Error(`${name} is ${JSON.stringify(value)}, which cannot be used in ${text}`);
        return value;
      }),
  };
}
