// What the viewer says: sizes, reasons, and the card that describes a band, a bar or a phase.

// Python rounds a half to the even neighbour, and we want the digits that Python prints.
const ROUNDERS = [0, 1, 2].map(
  (digits) =>
    new Intl.NumberFormat("en", {
      minimumFractionDigits: digits,
      maximumFractionDigits: digits,
      roundingMode: "halfEven",
      useGrouping: false,
    }),
);
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

// The same as `mg.format_size`.
function formatSize(bytes) {
  const power = [1, 2, 3, 4].filter((n) => Math.abs(bytes) >= 1024 ** n).length;
  const amount = Math.abs(bytes) / 1024 ** power;
  const digits = power === 0 || amount >= 100 ? 0 : amount >= 10 ? 1 : 2;
  return `${bytes < 0 ? "−" : ""}${ROUNDERS[digits].format(amount)} ${UNITS[power]}`;
}

const percent = (share) => `${ROUNDERS[0].format(100 * share)}%`;
const withCommas = new Intl.NumberFormat("en").format;
const count = (n, noun) => `${withCommas(n)} ${noun}${n === 1 ? "" : "s"}`;
const labelOf = (layer) => LEGEND[layer] ?? layer;
const moduleName = (module) => module || "top level";
// For what a module made outside its submodules.
const ownName = ({ path, children }) =>
  path && children.length ? `${path} itself` : moduleName(path);

// Why a buffer is alive, in the words of `tape.explain()`.
function reasonFor(life) {
  if (life.kind in HOLDERS) return HOLDERS[life.kind];
  if (life.born === 0) return LEFTOVER;
  if (life.holder === "checkpoint") return `from ${life.op}, kept as a checkpoint`;
  const made = `${life.recomputed ? "recomputed by" : "from"} ${life.op}`;
  if (life.holder) return `${made}, stored for the derivative of ${life.holder}`;
  return `${made}, held by a variable or by the running op`;
}

function when(tape, tick) {
  const { op, phase } = tape.kernels[tick];
  return tick === 0 ? "at the start" : `in ${op} (${phase})`;
}

// A card has a title, and facts that are each a label and some lines: texts, or {text, bytes}.
function describe(tape, tick, thing) {
  if (thing.life) return describeBar(tape, thing.life);
  return thing.run ? describePhase(tape, tick, thing.run) : describeBand(tape, tick, thing.layer);
}

function describeBar(tape, life) {
  const outlives = life.freed === tape.kernels.length;
  return {
    layer: life.layer,
    title: `${labelOf(life.layer)}, ${formatSize(life.bytes)}`,
    facts: [
      ["Module", moduleName(life.module)],
      ["Why alive", life.reason],
      ["Made", life.born === 0 ? "before the tape" : when(tape, life.born)],
      ["Last alive", outlives ? "at the end of the tape" : when(tape, life.freed - 1)],
    ],
  };
}

function describeBand(tape, tick, layer) {
  const lives = aliveAt(tape, tick).filter((life) => life.layer === layer);
  const largest = (key, nameOf) => {
    const groups = groupBy(lives, key);
    if (groups.length === 1) return [nameOf(groups[0].first)];
    const shown = groups.slice(0, groups.length > 3 ? 2 : 3);
    const rest = groups.slice(shown.length);
    const lines = shown.map(({ first, bytes }) => ({ text: nameOf(first), bytes }));
    const more = { text: `${withCommas(rest.length)} more`, bytes: sum(rest, (g) => g.bytes) };
    return rest.length ? [...lines, more] : lines;
  };
  return {
    layer,
    title: `${labelOf(layer)}, ${formatSize(sum(lives, (life) => life.bytes))}`,
    facts: [
      ["When", `${when(tape, tick)}, ${count(lives.length, "buffer")}`],
      [
        "Module",
        ...largest(
          (life) => life.owner.id,
          (life) => ownName(life.owner),
        ),
      ],
      [
        "Why alive",
        ...largest(
          (life) => life.reasonId,
          (life) => life.reason,
        ),
      ],
    ],
  };
}

function describePhase(tape, tick, run) {
  const share = (tape.times[run.stop] - tape.times[run.start]) / tape.times.at(-1);
  return {
    title: run.phase,
    facts: [
      ["Running", tape.kernels[tick].op],
      ["In all", `${count(run.stop - run.start, "kernel")}, ${percent(share || 0)} of the work`],
    ],
  };
}
