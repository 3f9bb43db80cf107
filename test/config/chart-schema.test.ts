import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { SCHEMA_FILE, valuesSchema } from '../../scripts/chart-schema.js';

test("the chart's values.schema.json is what the configuration and values.yaml give", () => {
  const committed = JSON.stringify(JSON.parse(readFileSync(SCHEMA_FILE, 'utf8')));
  const stale = committed !== JSON.stringify(valuesSchema());
  expect(stale, 'values.schema.json is stale; run `npm run chart:schema` and commit the result').toBe(false);
});
