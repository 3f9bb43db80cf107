/**
 * The page's script. It draws callers against targets, with each namespace folded into one row and one column until it
 * is opened, and with callers or targets that are alike drawn once. What is open is kept in the URL's fragment.
 */
export const SCRIPT = String.raw`
const { callers, targets } = JSON.parse(document.getElementById('matrix').textContent);
const KINDS = {
  mtls: ['●', 'Allowed over mTLS'],
  partly: ['◐', 'Some requests, over mTLS'],
  plain: ['■', 'Allowed in plaintext'],
  'plain-partly': ['◧', 'Some requests, in plaintext'],
  unknown: ['?', 'Unknown'],
  fails: ['×', 'No connection'],
  deny: ['', 'Denied'],
};
const byId = (id) => document.getElementById(id);
const namespaceOf = (name) => name.replace(/^pod:/, '').split('/')[0];
const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};
const groupBy = (items, keyOf) => {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return groups;
};

function kindOf({ verdict, mtls }) {
  if (verdict === 'allow') return mtls ? 'mtls' : 'plain';
  return verdict === 'conditional' ? (mtls ? 'partly' : 'plain-partly') : verdict;
}

// For each target, the number of each caller's outcome.
const outcomes = [];
const numbers = new Map();
const wildcards = callers.map(({ name }) => namespaceOf(name) + '/*');
const grid = targets.map(({ access }) => {
  const listed = new Map();
  for (const { from, ...outcome } of access) {
    const key = JSON.stringify(outcome);
    if (!numbers.has(key)) numbers.set(key, outcomes.push({ ...outcome, kind: kindOf(outcome) }) - 1);
    for (const name of from) listed.set(name, numbers.get(key));
  }
  return Uint32Array.from(callers, ({ name }, row) => listed.get(name) ?? listed.get(wildcards[row]) ?? listed.get('*'));
});

const state = new URLSearchParams(location.hash.slice(1));
const SMALL = 40;

/** The rows or the columns: a namespace, and after one that is open each set of its members that are alike. */
function linesOf(axis, items, valuesOf) {
  const filter = byId(axis).value.trim();
  const shown = [...items.keys()].filter((index) => items[index].name.includes(filter));
  const namespaces = groupBy(shown, (index) => namespaceOf(items[index].name));
  return [...namespaces].flatMap(([namespace, members]) => {
    const names = (indexes) => indexes.map((index) => items[index].name);
    if (shown.length > SMALL && members.length > 1 && !state.getAll(axis).includes(namespace))
      return [{ label: namespace + ' (' + members.length + ')', names: names(members), members, namespace, closed: true }];
    const alike = groupBy(members, (index) => (shown.length > SMALL ? valuesOf(index).join() : index));
    const lines = [...alike.values()].map((same) => {
      const label = items[same[0]].name + (same.length > 1 ? ' +' + (same.length - 1) : '');
      return { label, names: names(same), members: same };
    });
    if (shown.length <= SMALL || members.length === 1) return lines;
    return [{ label: namespace + ' (' + members.length + ')', names: names(members), members, namespace }, ...lines];
  });
}

function setOpen(axis, namespace, open) {
  const others = state.getAll(axis).filter((each) => each !== namespace);
  state.delete(axis);
  for (const each of open ? [...others, namespace] : others) state.append(axis, each);
  history.replaceState(null, '', '#' + state);
}

function heading(axis, { label, names, namespace, closed }) {
  const scope = axis === 'from' ? 'row' : 'col';
  if (!namespace) return element('th', { scope, title: names.join('\n') }, element('span', {}, label));
  const onclick = () => {
    setOpen(axis, namespace, closed);
    draw();
  };
  return element('th', { scope }, element('button', { onclick, ariaExpanded: !closed }, (closed ? '+ ' : '− ') + label));
}

function cell(row, column) {
  const counts = new Map();
  for (const target of column.members)
    for (const caller of row.members) counts.set(grid[target][caller], (counts.get(grid[target][caller]) ?? 0) + 1);
  const kinds = groupBy(counts.keys(), (number) => outcomes[number].kind);
  const made = element('td', { title: row.label + ' → ' + column.label, tabIndex: -1, onclick: () => choose(row, column, counts) });
  if (kinds.size === 1) {
    const [kind] = kinds.keys();
    return Object.assign(made, { className: kind, textContent: KINDS[kind][0], ariaLabel: KINDS[kind][1] });
  }
  // Every kind gets a band that can be seen, so that one open call among hundreds is not lost.
  const total = row.members.length * column.members.length;
  let edge = 0;
  const bands = Object.keys(KINDS).filter((kind) => kinds.has(kind)).map((kind) => {
    const share = kinds.get(kind).reduce((sum, number) => sum + counts.get(number), 0) / total;
    const start = edge;
    edge += 13 + share * (100 - 13 * kinds.size);
    return 'var(--' + kind + ') ' + start + '% ' + edge + '%';
  });
  made.style.background = 'linear-gradient(to top, ' + bands.join() + ')';
  return made;
}

function choose(row, column, counts) {
  const list = (names) => names.slice(0, 30).join(', ') + (names.length > 30 ? ' and ' + (names.length - 30) + ' more' : '');
  const describe = ([number, count]) => {
    const { kind, when } = outcomes[number];
    return element('p', {}, element('b', {}, KINDS[kind][1]), ' (' + count + ')' + (when ? ': ' + when : ''));
  };
  byId('detail').replaceChildren(
    element('h2', {}, row.label + ' → ' + column.label),
    ...[...counts].slice(0, 30).map(describe),
    element('p', {}, element('b', {}, 'From '), list(row.names)),
    element('p', {}, element('b', {}, 'To '), list(column.names)),
  );
  if (!row.closed && !column.closed) return;
  if (row.closed) setOpen('from', row.namespace, true);
  if (column.closed) setOpen('to', column.namespace, true);
  draw();
}

function draw() {
  const rows = linesOf('from', callers, (caller) => grid.map((column) => column[caller]));
  const columns = linesOf('to', targets, (target) => grid[target]);
  const head = element('tr', {}, element('th', {}, 'from ↓  to →'), ...columns.map((column) => heading('to', column)));
  const body = rows.map((row) => element('tr', {}, heading('from', row), ...columns.map((column) => cell(row, column))));
  document.querySelector('main').replaceChildren(element('table', {}, element('thead', {}, head), element('tbody', {}, ...body)));
}

byId('size').textContent = callers.length + ' callers and ' + targets.length + ' ports. A striped cell has calls of several kinds. +N stands for N more that are alike.';
for (const [kind, [mark, text]] of Object.entries(KINDS))
  byId('legend').append(element('li', {}, element('span', { className: kind }, mark), text));
for (const axis of ['from', 'to']) byId(axis).oninput = draw;
draw();
`;
