// A block of code that becomes an editor when the reader asks, with its buttons and its output.
import { Output, button, element } from "./output.js";
import { load, save, whenAnotherTabSaves } from "./saved.js";

export class Cell {
  #editor;
  #opened; // a promise, from the moment that the editor is first wanted
  #isFollowing = false;
  #warning = element("p", "run-note", "This browser does not keep your work. Copy or download it.");

  // `block` is the page's own copy of `original`. `actions` are buttons, and Shift+Enter presses
  // the first. `placeholder` is the text that typing should replace.
  constructor(session, block, { id, label, original, invitation, placeholder, actions, onChange }) {
    Object.assign(this, { session, block, id, label, original, placeholder, actions, onChange });
    this.source = load(id) ?? original; // what the reader sees, even if the browser's copy is cleared
    this.output = new Output("run-result");
    this.frame = element("div", "run-editor");
    const tool = (name, className, act) =>
      button(name, className, () => (act(this.#editor), this.#editor.focus()));
    const tools = element(
      "span",
      "run-tools when-editing",
      tool("Indent", "for-touch", (editor) => editor.indent()),
      tool("Outdent", "for-touch", (editor) => editor.outdent()),
      tool("Undo", "", (editor) => editor.undo()),
      tool("Reset", "", (editor) => editor.replace(original)),
    );
    const edit = button(invitation, "run-edit", () => this.edit());
    this.bar = element("div", "run-bar", edit, ...actions, session.stopButton(), tools);
    this.box = element("div", "run-cell");
    this.box.dataset.cell = id;
    this.#warning.hidden = true;
    block.replaceWith(this.box);
    this.box.append(block, this.frame, this.bar, this.#warning, this.output.box);

    block.addEventListener("click", (event) => event.target.closest("button") || this.edit());
    // The theme has keys of its own, such as "/" to search.
    this.frame.addEventListener("keydown", (event) => event.stopPropagation());
    this.frame.addEventListener("focusin", () => session.prepare(this.output));
    whenAnotherTabSaves(id, () => this.#follow());
    if (this.source !== original) this.open();
  }

  async edit() {
    (await this.open())?.focus(this.placeholder);
  }

  // Returns the editor, or nothing if it could not be downloaded.
  open() {
    this.#opened ??= import(`${this.session.python.folder}editor.js`).then(
      ({ createEditor }) => {
        this.box.classList.add("editing");
        this.block.remove();
        return (this.#editor = createEditor({
          parent: this.frame,
          text: this.source,
          label: this.label,
          describedBy: "run-keys",
          onChange: (text) => {
            this.source = text;
            if (!this.#isFollowing) this.#warning.hidden = save(this.id, text);
            this.onChange?.();
          },
          onRun: () => this.actions[0].click(),
        }));
      },
      () => this.output.failure("The editor could not be downloaded. Reload the page to try again."),
    );
    return this.#opened;
  }

  // Shows what another tab saved. Saving that again could overwrite what it has typed since.
  async #follow() {
    const saved = load(this.id) ?? this.source;
    if (saved === this.source) return;
    this.source = saved;
    this.onChange?.();
    const editor = await this.open();
    this.#isFollowing = true;
    editor?.replace(this.source);
    this.#isFollowing = false;
  }
}
