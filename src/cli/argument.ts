import { InvalidArgumentError } from 'commander';
import { explain } from '../runtime/errors.js';

/** Makes a parser's errors into usage errors. Commander quotes the value in them, so this is not for secrets. */
export function argument<T>(parse: (text: string) => T): (text: string) => T {
  return (text) => {
    try {
      return parse(text.trim());
    } catch (error) {
      throw new InvalidArgumentError(explain(error));
    }
  };
}
