const MAX_QUOTED = 500;

/** Gives undefined for what is not JSON, such as a proxy's error page. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** A service's own message, on one line. */
export const quoted = (message: string): string => message.replace(/\s+/g, ' ').trim().slice(0, MAX_QUOTED);
