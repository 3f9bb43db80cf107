import { expect } from 'vitest';
import { testGuide } from '../support/guide.js';
import { OWN_GROUP, standInForSystemd } from '../support/guide-systemd.js';

testGuide(
  'on-prem.md',
  async (guide) => {
    await standInForSystemd(guide);
    await guide.follow();
    expect(await guide.sh('journalctl -u castellan-rotate')).toContain('Nothing is due.');
  },
  { replace: { 'ca.example.org': 'localhost', ...OWN_GROUP } },
);
