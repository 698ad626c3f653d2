// Runs a notebook's cells one at a time, without moving its selection.

import { hasTag, isCode, isOnSlides } from "./deck.js";

export class Runner {
  constructor(panel) {
    this.panel = panel;
    this.sent = new WeakSet(); // the cells that this kernel has been given, or soon will be
    this.queue = Promise.resolve();
    this.stops = 0; // how often `interrupt` has been called
    const forget = () => (this.sent = new WeakSet());
    panel.sessionContext.kernelChanged.connect((_, { oldValue }) => oldValue && forget());
    panel.sessionContext.statusChanged.connect((_, now) => now.endsWith("restarting") && forget());
  }

  // Whether a cell has yet to show its result. Stored outputs count as a result.
  isDue(cell) {
    return isCode(cell) && cell.model.executionCount === null && !this.sent.has(cell);
  }

  isPending(cell) {
    return "pending" in cell.node.dataset;
  }

  // The cells above go first, if the kernel lacks them, so a talk can start on any slide.
  // Nothing needs a "try" cell, which may hold values that take for ever.
  run(cell) {
    const { content, sessionContext } = this.panel;
    const above = content.widgets.slice(0, content.widgets.indexOf(cell));
    const isNeeded = (c) => isCode(c) && isOnSlides(c) && !hasTag(c, "try") && !this.sent.has(c);
    const { stops } = this;
    const isWanted = () => this.stops === stops;
    for (const next of [...above.filter(isNeeded), cell]) {
      this.sent.add(next);
      next.node.dataset.pending = "";
      this.queue = this.queue
        .then(() => sessionContext.ready)
        .then(() => isWanted() && next.constructor.execute(next, sessionContext)) // CodeCell's
        .catch(console.error) // a restart cancels the cell; Python's errors are in its output
        .then(() => {
          if (!isWanted()) this.sent.delete(next);
          delete next.node.dataset.pending;
        });
    }
  }

  // Stop the cell that is running, and drop those that wait.
  interrupt() {
    this.stops += 1;
    this.panel.sessionContext.session?.kernel?.interrupt();
  }
}
