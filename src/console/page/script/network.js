// The rows of `weir.operators` as a graph that is small enough to draw.
//
// A large one is folded: nodes of one kind whose inputs fold together become one stack, so a thousand similar views take
// the room of one. If it is still too large, it is cut down to the first views that fit. The view that is selected comes
// first, and nothing that feeds it is folded.

/** @typedef {import("./api.js").Row} Row */
/**
 * @typedef {object} Member A relation, an operator, or what its rows are for: a view, a sink or a continuous query.
 * @property {string} key
 * @property {"relation" | "operator" | "output"} type
 * @property {string} title
 * @property {Row} row Of its system relation.
 * @property {{from: Member, rate: number}[]} inputs
 */
/** @typedef {{key: string, members: Member[], inputs: Map<Stack, number>, isChosen: boolean}} Stack */

const UNFOLDED_MAX = 60;
const STACKS_MAX = 150;

/** @param {Row[]} operators @param {Row[]} views @param {Row[]} sinks @returns {Member[]} The outputs. */
export function connect(operators, views, sinks) {
  /** @type {Map<string, Member>} */
  const members = new Map();
  /** @param {Member["type"]} type @param {string} id @param {string} title @param {Row} row */
  function member(type, id, title, row) {
    const key = `${type} ${id}`;
    const found = members.get(key) ?? { key, type, title, row, inputs: [] };
    members.set(key, found);
    return found;
  }
  const byName = new Map([...views, ...sinks].map((row) => [row.name, row]));
  for (const row of operators) {
    const from = member("operator", row.id, row.kind, row);
    for (const name of row.output_of) {
      // Continuous queries all have one name.
      const output = member("output", byName.has(name) ? name : `${name} ${row.id}`, name, byName.get(name) ?? {});
      output.inputs.push({ from, rate: row.rate_out });
    }
  }
  for (const row of operators) {
    const { inputs } = member("operator", row.id, row.kind, row);
    for (const [at, id] of row.inputs.entries()) {
      const from = members.get(`operator ${id}`);
      if (from) inputs.push({ from, rate: row.input_rates[at] });
    }
    if (row.scans !== null) {
      const from = members.get(`output ${row.scans}`) ?? member("relation", row.scans, row.scans, {});
      inputs.push({ from, rate: row.rate_in });
    }
  }
  for (const sink of sinks.filter((it) => it.relation !== null && !members.has(`output ${it.name}`))) {
    const from = members.get(`output ${sink.relation}`) ?? member("relation", sink.relation, sink.relation, {});
    member("output", sink.name, sink.name, sink).inputs.push({ from, rate: Number.NaN });
  }
  return [...members.values()].filter((it) => it.type === "output").sort((a, b) => (a.title < b.title ? -1 : 1));
}

/** These and all that feed them. @param {Member[]} ends */
export function upstream(ends) {
  const found = new Set(ends);
  for (const member of found) for (const { from } of member.inputs) found.add(from);
  return found;
}

/** @param {Member[]} outputs @param {Member} [chosen] */
export function fold(outputs, chosen) {
  const own = upstream(chosen ? [chosen] : []);
  const isLarge = upstream(outputs).size > UNFOLDED_MAX;
  /** @type {Map<string, Stack>} */
  const stacks = new Map();
  /** @type {Map<Member, Stack>} */
  const placed = new Map();

  /** @param {Member} member @returns {Stack} */
  function place(member) {
    const known = placed.get(member);
    if (known) return known;
    const inputs = member.inputs.map(({ from }) => place(from));
    const standsAlone = !isLarge || own.has(member) || member.type === "relation";
    const kind = member.type === "operator" ? member.title : member.type;
    const likeness = standsAlone ? member.key : JSON.stringify([kind, ...inputs.map((it) => it.key).sort()]);
    /** @type {Stack} */
    const stack = stacks.get(likeness) ?? {
      key: member.key,
      members: [],
      inputs: new Map(),
      isChosen: own.has(member),
    };
    stack.members.push(member);
    for (const [at, from] of inputs.entries())
      stack.inputs.set(from, (stack.inputs.get(from) ?? 0) + member.inputs[at].rate);
    stacks.set(likeness, stack);
    placed.set(member, stack);
    return stack;
  }

  const ends = outputs.map(place);
  /** @type {Set<Stack>} */
  const shown = new Set();
  /** @param {Stack} stack */
  function show(stack) {
    if (!shown.has(stack) && shown.add(stack)) for (const from of stack.inputs.keys()) show(from);
  }
  if (chosen) show(place(chosen));
  for (const end of ends) if (shown.size < STACKS_MAX) show(end);
  // In the order of the views' names, so that choosing one in a small graph moves nothing.
  return {
    stacks: [...stacks.values()].filter((it) => shown.has(it)),
    outputsShown: ends.filter((it) => shown.has(it)).length,
  };
}
