// A page's one Python, and what the reader sees of it: progress, output, Stop and failures.
import { button, element } from "./output.js";
import { CannotStart, Python, Stopped } from "./python.js";

const megabytes = (bytes) => Math.round(bytes / 1e6);

export class Session {
  busy = false;
  #hasRun = false;
  #bar = element("progress", "");
  #words = element("span", "");
  #status = element("div", "run-status", this.#bar, this.#words);

  constructor(runtime) {
    this.python = new Python(runtime, (loaded, total) => this.#showProgress(loaded, total));
    this.size = `${megabytes(Object.values(runtime.sizes).reduce((a, b) => a + b))} MB`;
    this.#bar.setAttribute("aria-label", "Python");
    this.#status.hidden = true;
  }

  // Fills the panel at the top of the page, in place of its advice to run locally.
  introduce(text) {
    const keys = element(
      "p",
      "run-keys",
      "In an editor, Shift+Enter runs, and Tab indents. Escape and then Tab leaves it.",
    );
    keys.id = "run-keys";
    document.querySelector(".run-locally").hidden = true;
    document.querySelector(".run-panel").append(element("p", "", text), keys);
  }

  // A button that does nothing while code runs. It is not `disabled`, which would drop the focus.
  actionButton(label, className, act) {
    return button(label, `run-action ${className}`, () => this.busy || act());
  }

  stopButton() {
    const stop = button("Stop", "run-stop", () => this.python.stop());
    stop.ariaDisabled = true;
    return stop;
  }

  // Starts Python while the reader types. A failure is reported when they run something.
  prepare(output) {
    if (!this.busy && !this.#hasRun) output.box.before(this.#status);
    this.python.start().catch(() => {});
  }

  // Returns whether the request ran to its end. `show` gets each message, and the name of the code
  // that sent it.
  async run(request, output, show = (message) => output.show(message)) {
    output.clear();
    output.box.before(this.#status);
    this.#setBusy(true);
    this.#show("Starting Python…");
    let running;
    try {
      await this.python.run(request, (message) => {
        if (message.kind === "running") this.#show(`Running ${(running = message.name)}…`);
        else show(message, running);
      });
      return true;
    } catch (error) {
      if (error instanceof Stopped) {
        output.note(running ? `Stopped in ${running}.` : "Stopped.");
      } else if (error instanceof CannotStart) {
        output.failure(`Python could not start (${error.message}). Reload the page to try again.`);
      } else {
        output.note(`Python crashed (${error.message}), and starts again. Your code is kept.`);
      }
      return false;
    } finally {
      this.#setBusy(false);
    }
  }

  #setBusy(busy) {
    this.busy = busy;
    this.#hasRun = true;
    for (const each of document.querySelectorAll(".run-action")) each.ariaDisabled = busy;
    for (const each of document.querySelectorAll(".run-stop")) each.ariaDisabled = !busy;
    if (!busy) this.#status.remove(); // the next Python starts out of sight
  }

  #showProgress(loaded, total) {
    if (loaded === undefined) this.#status.hidden = true;
    else if (loaded >= total) this.#show("Starting Python…");
    else this.#show(`Downloading Python: ${megabytes(loaded)} of ${this.size}`, loaded / total);
  }

  #show(words, share) {
    this.#status.hidden = false;
    this.#words.textContent = words;
    if (share === undefined) this.#bar.removeAttribute("value");
    else this.#bar.value = share;
  }
}
