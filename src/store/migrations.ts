/**
 * A database's schema version is the number of `migrations` applied to it, so released ones are never edited: a change
 * is a new one at the end.
 */
export function pendingMigrations(migrations: readonly string[], version: number): readonly string[] {
  if (version > migrations.length) {
    throw new Error(`its schema is version ${version}, and this release knows ${migrations.length}; upgrade Castellan`);
  }
  return migrations.slice(version);
}
