const SHOWN = 10;

/** The first few names, for a message. @example 'a, b, … j and 32 more' */
export function someOf(names: readonly string[]): string {
  const more = names.length > SHOWN ? ` and ${names.length - SHOWN} more` : '';
  return names.slice(0, SHOWN).join(', ') + more;
}
