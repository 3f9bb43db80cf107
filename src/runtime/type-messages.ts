/** What to tell someone who wrote YAML, by the type that zod expected. */
export const TYPE_MESSAGES: Record<string, string> = {
  string: 'must be text; put it in quotes',
  number: 'must be a number, without quotes',
  int: 'must be a whole number',
  boolean: 'must be true or false, without quotes',
  array: 'must be a list, as in [a, b]',
  object: 'must be a section of keys and values',
  record: 'must be a section of keys and values',
};
