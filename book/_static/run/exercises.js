// An exercise page: each answer gets an editor, Check and Hint, and the page can be downloaded.
// Every Check marks the whole notebook, as the grader would, since one answer may use another.
import { Cell } from "./cell.js";
import { Download } from "./download.js";
import { Output, button, element } from "./output.js";
import { load, save, whenAnotherTabSaves } from "./saved.js";
import { Session } from "./session.js";

const DOWNLOAD = "Download my notebook";
const HOW =
  "Write each answer, and press Check. The check tries your code on several inputs and says what is " +
  "wrong, if anything. If you are stuck, press Hint: it gives one more hint each time.";
const LACKING = /ModuleNotFoundError|This page has/; // what fails here, and may work in the grader
const sourceOf = (cell) => [cell.source].flat().join("");

export function setUp(data) {
  new ExercisePage(data);
}

class ExercisePage {
  code = []; // each cell of code, in order: its name, and something that has its `source`
  exercises = [];
  total = element("span", "run-mark run-total");
  summary = new Output("run-result run-summary");
  results = new Map(); // by output: the notebook that it is about, and the note for when that changes

  constructor({ runtime, name, notebook, hints }) {
    Object.assign(this, { runtime, notebook, hints, session: new Session(runtime) });
    const cells = notebook.cells.filter((cell) => cell.cell_type === "code");
    const blocks = document.querySelectorAll("article div.cell");
    if (blocks.length !== cells.length) throw new Error("its cells are not the notebook's");
    const links = [document.querySelector(".get-notebook a[download]"), element("a", "")];
    for (const link of links) link.textContent = DOWNLOAD;
    this.download = new Download(name, links);
    cells.forEach((cell, at) => {
      const { solution, grade } = cell.metadata.nbgrader;
      if (solution) this.#addExercise(cell, cells[at + 1], blocks[at]);
      else if (grade) blocks[at].remove(); // the Check button runs it
      else if (sourceOf(cell) === "progress()") blocks[at].replaceWith(...this.#foot(links[1]));
      else this.code.push([`given cell ${at + 1}`, { source: sourceOf(cell) }]);
    });
    for (const words of document.querySelectorAll("article p > code")) {
      if (words.textContent.startsWith('hint("')) words.parentElement.textContent = HOW; // it was Jupyter's way
    }
    this.session.introduce(
      "You can solve these here, with nothing installed. " +
        `Python runs in your browser (a download of ${this.session.size}), and your work is kept there.`,
    );
    this.#update();
  }

  #addExercise(answer, check, block) {
    const id = sourceOf(check).match(/check\("([\d.]+)"/)[1];
    const cell = new Cell(this.session, block, {
      id: answer.id,
      label: `Your answer to exercise ${id}`,
      original: sourceOf(answer),
      invitation: "Write your answer",
      placeholder: "raise NotImplementedError()",
      actions: [
        this.session.actionButton("Check", "primary when-editing", () => this.#check(cell.output, id)),
        button("Hint", "", () => this.#hint(id, hints)),
      ],
      onChange: () => this.#update(),
    });
    const [hints, mark] = [new Output("run-hints"), element("span", "run-mark")];
    cell.bar.querySelector(".run-edit").classList.add("primary");
    cell.bar.querySelector(".run-tools").before(mark);
    cell.output.box.before(hints.box);
    this.code.push([`exercise ${id}`, cell], [`the check of exercise ${id}`, { source: sourceOf(check) }]);
    this.exercises.push({ id, cell, mark, points: check.metadata.nbgrader.points });
    whenAnotherTabSaves(`mark ${id}`, () => this.#update());
  }

  #foot(link) {
    const all = this.session.actionButton("Check all", "primary", () => this.#check(this.summary));
    return [element("div", "run-bar", all, this.session.stopButton(), link, this.total), this.summary.box];
  }

  #hint(id, output) {
    const counts = load("hints") ?? {};
    counts[id] = (counts[id] ?? 0) + 1;
    save("hints", counts);
    const all = this.hints[id].map((hint, at, { length }) => `Hint ${at + 1} of ${length}: ${hint}`);
    output.clear();
    output.text(all.slice(0, counts[id]).join("\n"));
  }

  // All that a mark depends on: the version of the checks, and the code.
  get #state() {
    return JSON.stringify([this.runtime.packages, ...this.code.map(([, { source }]) => source)]);
  }

  // Marks the notebook, and shows what came of exercise `id`; or with no `id`, a line for each.
  async #check(output, id) {
    const [state, marks] = [this.#state, new Map()];
    const cells = Object.fromEntries(this.code.map(([name, { source }]) => [name, source]));
    const isShown = (name) => (id ? name.endsWith(`exercise ${id}`) : name.startsWith("given"));
    const mentioned = new Set();
    let lacking = false;
    const show = (message, name) => {
      const isAnswer = name.startsWith("exercise");
      if (message.kind === "mark") {
        marks.set(message.id, message);
        if (message.id === id) output.verdict(message);
      } else if (message.kind !== "error") {
        if (isShown(name)) output.show(message);
      } else if (isAnswer || name.startsWith("given")) { // any other error only echoes one of these
        lacking ||= isAnswer && LACKING.test(message.text);
        if (isShown(name)) output.show(message);
        else if (isAnswer && !mentioned.has(name)) output.note(`There is an error in ${name}. Check it, to see.`);
        mentioned.add(name);
      }
    };
    this.#track(output, state);
    if (!(await this.session.run({ exercises: this.exercises.map((each) => each.id), cells }, output, show))) return;
    for (const { id: each } of this.exercises) {
      const { status, points, headline, lines } = marks.get(each);
      const unsure = status !== "passed" && (lacking || LACKING.test(lines.join()));
      save(`mark ${each}`, { status, points, unsure, state });
      if (!id) output.text(`${headline}\n`);
    }
    this.#update();
  }

  #track(output, state) {
    const note = this.results.get(output)?.note ?? element("p", "run-note run-old", "From before your last change:");
    output.box.before(note);
    this.results.set(output, { state, note });
    this.#update();
  }

  // A mark stands only while every answer is as it was when the mark was given.
  #update() {
    const state = this.#state;
    const hasWork = this.exercises.some(({ cell }) => cell.source !== cell.original);
    let [earned, possible, stands, isUnsure] = [0, 0, true, false];
    for (const { id, cell, mark, points } of this.exercises) {
      const latest = hasWork ? load(`mark ${id}`) : null;
      const isFresh = latest?.state === state;
      const passed = isFresh && latest.status === "passed";
      const isWorthShowing = latest && (latest.points || (isFresh && cell.source !== cell.original));
      const words = `${passed ? "✓ " : ""}${latest?.points} of ${points}${isFresh ? "" : " when last checked"}`;
      mark.textContent = isWorthShowing ? words : "";
      mark.className = `run-mark ${passed ? "passed" : isFresh ? "" : "stale"}`;
      earned += latest?.points ?? 0;
      possible += points;
      stands &&= isFresh || !hasWork;
      isUnsure ||= latest?.unsure;
    }
    let words = `${earned} of ${possible} points`;
    if (!stands) words += " before your last change. Check, to bring it up to date.";
    else if (isUnsure) words += " here. Your code uses something that this page lacks, so the grader may give more.";
    this.total.textContent = words;
    this.total.classList.toggle("stale", !stands);
    for (const result of this.results.values()) result.note.hidden = result.state === state;

    const answers = new Map(this.exercises.map(({ cell }) => [cell.id, cell.source]));
    const filled = (cell) => ({ ...cell, source: answers.get(cell.id) ?? cell.source });
    this.download.offer({ ...this.notebook, cells: this.notebook.cells.map(filled) });
  }
}
