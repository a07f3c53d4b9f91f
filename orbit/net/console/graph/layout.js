// Places steps on a grid, each below everything that it waits for. A rank wider than the grid wraps onto more rows.

/** Gives `rows` of `{ name, row, column }`, the same `places` by name, and the `edges` worth drawing. */
export function layOut(needs, mostColumns) {
  const ranks = ranked(needs);
  const columns = Math.min(mostColumns, Math.max(1, ...ranks.map((rank) => rank.length)));
  const parents = directParents(needs, ranks.flat());
  const places = new Map();
  const rows = [];
  const wish = (name) => {
    const above = parents.get(name).map((parent) => places.get(parent).column);
    return above.length ? above.reduce((sum, column) => sum + column) / above.length : (columns - 1) / 2;
  };
  for (const rank of ranks) {
    for (let start = 0; start < rank.length; start += columns) {
      const wishes = rank.slice(start, start + columns).map((name) => ({ name, wanted: wish(name) }));
      const row = seat(wishes, columns).map((place) => ({ ...place, row: rows.length }));
      for (const place of row) places.set(place.name, place);
      rows.push(row);
    }
  }
  const edges = [...parents].flatMap(([name, above]) => above.map((parent) => [places.get(parent), places.get(name)]));
  return { rows, columns, places, edges };
}

function ranked(needs) {
  const entries = Object.entries(needs);
  const unmet = new Map(entries.map(([name, needed]) => [name, needed.length]));
  const dependents = new Map(entries.map(([name]) => [name, []]));
  for (const [name, needed] of entries) for (const each of needed) dependents.get(each).push(name);
  const becomesReady = (name) => unmet.set(name, unmet.get(name) - 1).get(name) === 0;
  const ranks = [];
  let rank = entries.filter(([, needed]) => !needed.length).map(([name]) => name);
  while (rank.length) {
    ranks.push(rank);
    rank = rank.flatMap((name) => dependents.get(name).filter(becomesReady));
  }
  return ranks;
}

/** Leaves out a need that another need already implies. Sets of ancestors are bits, so 10,000 steps stay cheap. */
function directParents(needs, order) {
  const bits = new Map(order.map((name, index) => [name, 1n << BigInt(index)]));
  const ancestors = new Map();
  const parents = new Map();
  for (const name of order) {
    const implied = needs[name].reduce((all, need) => all | ancestors.get(need), 0n);
    const direct = needs[name].filter((need) => !(implied & bits.get(need)));
    parents.set(name, direct);
    ancestors.set(
      name,
      direct.reduce((all, need) => all | bits.get(need), implied),
    );
  }
  return parents;
}

/** Gives each its own column, in the order of their wishes and near them. */
function seat(wishes, columns) {
  let next = 0;
  return wishes
    .sort((one, other) => one.wanted - other.wanted)
    .map(({ name, wanted }, index) => {
      const rivals = wishes.filter((other) => other.wanted === wanted).length;
      const column = Math.min(Math.max(next, Math.round(wanted - (rivals - 1) / 2)), columns - (wishes.length - index));
      next = column + 1;
      return { name, column };
    });
}
