import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Guide } from './guide.js';

/** For `replace`: the agent's group is not made, so the test's own stands in. */
export const OWN_GROUP = {
  'group: castellan-agent': `group: ${execFileSync('id', ['-gn'], { encoding: 'utf8' }).trim()}`,
};

const STAND_INS = `
mkdir -p /etc/systemd/system /var/lib/ /var/log/ /run/
systemd-sysusers() { :; }
sudo() { shift 2; "$@"; }
install() {
  local kept=()
  while (($#)); do case $1 in -o | -g) shift 2 ;; *) kept+=("$1") && shift ;; esac; done
  command install "\${kept[@]}"
}
setting() { sed -n "s/^$2=//p" "/etc/systemd/system/$1.service"; }
systemctl() {
  local name=\${*: -1} && name=\${name%.*}
  [[ $1 == start || "$1 $2" == 'enable --now' ]] || return 1
  mkdir -p "/var/lib/$(setting "$name" StateDirectory)" "/run/$(setting "$name" RuntimeDirectory)"
  if [[ $(setting "$name" Type) == oneshot ]]; then
    $(setting "$name" ExecStart) >>"/var/log/$name.journal" 2>&1
  elif [[ $name == castellan-envoy ]]; then
    # Restart=always, which this unit needs for its first start.
    local command=$(setting "$name" ExecStart)
    until $command; do sleep 2; done >>"/var/log/$name.journal" 2>&1 &
  else
    $(setting "$name" ExecStart) >>"/var/log/$name.journal" 2>&1 &
  fi
}
journalctl() { cat "/var/log/$2.journal"; }
`;

/** Has `systemctl` run an installed unit's own command line, as the test's user and with no sandbox. */
export async function standInForSystemd(guide: Guide) {
  for (const name of readdirSync('deploy/systemd')) {
    const unit = join('deploy/systemd', name);
    writeFileSync(join(guide.directory, unit), guide.localize(readFileSync(unit, 'utf8')));
  }
  await guide.sh(STAND_INS);
}
