/** What has been opened or started, to be ended in the opposite order. */
export interface Cleanup {
  add(end: () => unknown): void;
  /** Runs each once, even if one fails, and then throws the first failure. */
  run(): Promise<void>;
}

export function newCleanup(): Cleanup {
  const ends: (() => unknown)[] = [];
  return {
    add: (end) => void ends.push(end),
    async run() {
      const failures: unknown[] = [];
      for (const end of ends.splice(0).reverse()) {
        try {
          await end();
        } catch (error) {
          failures.push(error);
        }
      }
      if (failures.length > 0) throw failures[0];
    },
  };
}

/** Runs `build`. If it fails half way, whatever it had opened is closed again. */
export async function building<T>(build: (cleanup: Cleanup) => Promise<T>): Promise<T> {
  const cleanup = newCleanup();
  try {
    return await build(cleanup);
  } catch (error) {
    await cleanup.run().catch(() => {});
    throw error;
  }
}
