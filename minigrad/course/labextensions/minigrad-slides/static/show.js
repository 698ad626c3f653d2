// The slide show. It is the notebook's own widget, with one slide's cells in view, so there is no
// second copy of the file to fall out of date. slides.css does the layout.

import { isCode, slidesOf } from "./deck.js";
import { Runner } from "./runner.js";

const SCALES = [1.4, 1.3, 1.2, 1.1, 1]; // of the type: each slide gets the largest that fits
const VIEWER_HEIGHT = 505; // of a slide, in the viewer's own pixels
const CHARTS_ONLY = new CSSStyleSheet(); // a slide has no room for the viewer's tables
CHARTS_ONLY.replaceSync(".tabs, .tables, .help { display: none !important; }");
const FORWARD = [" ", "ArrowRight", "ArrowDown", "PageDown"];
const BACK = ["ArrowLeft", "ArrowUp", "PageUp"];
const runners = new WeakMap();

export async function present(panel) {
  await panel.context.ready;
  if (document.querySelector(".mg-slides")) return;
  if (!runners.has(panel)) runners.set(panel, new Runner(panel));
  const slides = slidesOf(panel.content.widgets);
  if (slides.length) new Show(panel, slides, runners.get(panel)).start();
}

class Show {
  constructor(panel, slides, runner) {
    Object.assign(this, { panel, slides, runner, notebook: panel.content });
    this.footer = Object.assign(document.createElement("footer"), { className: "mg-footer" });
    this.sizes = new ResizeObserver(() => requestAnimationFrame(() => this.fit()));
    // A link or a key can bring another tab to the front, which the show would hide.
    this.tab = new MutationObserver(() => panel.isVisible || this.stop());
    this.listening = new AbortController();
  }

  get steps() {
    return this.slides[this.slide].steps;
  }

  get inView() {
    return this.steps.slice(0, this.step + 1).flat();
  }

  start() {
    const { notebook, panel } = this;
    this.drawEveryCell();
    panel.addClass("mg-slides");
    panel.node.append(this.footer);
    const options = { capture: true, signal: this.listening.signal };
    window.addEventListener("keydown", (event) => this.press(event), options);
    this.tab.observe(panel.node, { attributes: true });
    const selected = notebook.activeCellIndex;
    const hasBegun = ({ steps }) => notebook.widgets.indexOf(steps[0][0]) <= selected;
    this.go(Math.max(0, this.slides.findLastIndex(hasBegun)), 0);
    this.fillScreen();
  }

  // JupyterLab's "windowing" draws a cell only when it is scrolled to, or in a spare moment.
  drawEveryCell() {
    const { notebook } = this;
    this.config = notebook.notebookConfig;
    notebook.notebookConfig = { ...this.config, windowingMode: "none" };
    notebook.widgets.forEach((cell, index) => {
      cell.dataset.windowedListIndex = index;
      notebook.layout.insertWidget(index, cell);
    });
  }

  stop() {
    const { notebook, panel } = this;
    this.listening.abort();
    this.tab.disconnect();
    this.clear();
    this.styleViewers([]);
    this.footer.remove();
    panel.removeClass("mg-slides");
    notebook.notebookConfig = this.config;
    if (document.fullscreenElement) document.exitFullscreen();
    notebook.activeCellIndex = notebook.widgets.indexOf(this.steps[0][0]);
    panel.fit(); // it was last laid out at the screen's size
    panel.activate();
    requestAnimationFrame(() => notebook.activeCell.node.scrollIntoView());
  }

  fillScreen() {
    document.documentElement.requestFullscreen().catch(() => {}); // if refused, it fills the tab
  }

  clear() {
    this.sizes.disconnect();
    for (const { node } of this.notebook.widgets) {
      if (node.dataset.slide) node.querySelector("details.answer")?.removeAttribute("open");
      delete node.dataset.slide;
      delete node.dataset.code;
      node.style.order = "";
    }
  }

  // Later steps are laid out too, unseen, so that nothing moves when they appear.
  go(slide, step) {
    this.clear();
    Object.assign(this, { slide, step });
    this.steps.flat().forEach((cell, order) => {
      cell.node.dataset.slide = this.inView.includes(cell) ? "shown" : "held";
      if (this.slides[slide].withCode.includes(cell)) cell.node.dataset.code = "";
      cell.node.style.order = order;
      this.sizes.observe(cell.node);
    });
    const parts = [this.slides[slide].heading, `${slide + 1} / ${this.slides.length}`];
    const span = (textContent) => Object.assign(document.createElement("span"), { textContent });
    this.footer.replaceChildren(...parts.map(span));
    this.leaveCell();
    this.fit();
  }

  fit() {
    if (this.listening.signal.aborted) return;
    const page = this.notebook.viewportNode;
    const all = (selector) => [...page.querySelectorAll(`[data-slide] ${selector}`)];
    // A student's copy has each answer behind a click. Here its step holds it back instead.
    for (const answer of all("details.answer")) answer.open = true;
    const figures = all(".jp-RenderedImage img");
    for (const image of figures) image.style.setProperty("--width", image.getAttribute("width"));
    this.styleViewers([CHARTS_ONLY]);
    page.style.setProperty("--zoom", page.clientHeight / VIEWER_HEIGHT);

    const shrinkUntil = (name, fits) => {
      for (const scale of SCALES) {
        page.style.setProperty(name, scale);
        if (fits()) break;
      }
    };
    const code = all(":is(.cm-scroller, pre)");
    page.style.setProperty("--scale", SCALES[0]);
    shrinkUntil("--widest", () => code.every((part) => part.scrollWidth <= part.clientWidth));
    const isWhole = (i) => i.height + 1 >= (i.width * i.naturalHeight) / i.naturalWidth;
    shrinkUntil("--scale", () => page.scrollHeight <= page.clientHeight && figures.every(isWhole));
  }

  styleViewers(sheets) {
    for (const { shadowRoot } of this.notebook.node.querySelectorAll(".minigrad-viewer")) {
      if (shadowRoot) shadowRoot.adoptedStyleSheets = sheets;
    }
  }

  // What follows a result waits for it.
  forward() {
    if (this.inView.some((cell) => this.runner.isPending(cell))) return;
    const due = this.inView.find((cell) => this.runner.isDue(cell));
    if (due) this.runner.run(due);
    else if (this.step + 1 < this.steps.length) this.go(this.slide, this.step + 1);
    else this.skip(1);
  }

  back() {
    if (this.step > 0) this.go(this.slide, this.step - 1);
    else this.skip(-1);
  }

  // To the start of the next slide, or of the one before: its end may be an answer not yet seen.
  skip(by) {
    if (this.slides[this.slide + by]) this.go(this.slide + by, 0);
  }

  // The cell that is being edited, or else the next one to run, or else the last one in view.
  codeCell() {
    const code = this.inView.filter(isCode);
    const edited = code.find((cell) => cell.editor?.hasFocus());
    return edited ?? code.find((cell) => this.runner.isDue(cell)) ?? code.at(-1);
  }

  run() {
    const cell = this.codeCell();
    if (cell) this.runner.run(cell);
    this.leaveCell();
  }

  edit() {
    const cell = this.codeCell();
    if (!cell) return;
    cell.node.dataset.code = "";
    cell.editor.focus();
  }

  leaveCell() {
    document.activeElement.blur();
    for (const cell of this.inView) if (cell.rendered === false) cell.rendered = true;
  }

  // What a key does. Nothing means that it belongs to the editor, an output or the browser.
  action({ key, code, target, shiftKey, altKey, ctrlKey, metaKey }) {
    const isInCell = target.closest(".cm-editor, .jp-OutputArea-output");
    if (altKey && code === "KeyR") return () => this.stop();
    if (key === "Enter" && (shiftKey || altKey || ctrlKey || metaKey)) return () => this.run();
    const isEditing = isInCell || this.inView.some((cell) => cell.rendered === false);
    if (key === "Escape") return () => (isEditing ? this.leaveCell() : this.stop());
    if (isInCell && !key.startsWith("Page")) return null;
    if (altKey || ctrlKey || metaKey || key === "Tab" || /^F\d/.test(key)) return null;
    if (BACK.includes(key) || (key === " " && shiftKey)) return () => this.back();
    if (FORWARD.includes(key)) return () => this.forward();
    if (key === "Home") return () => this.go(0, 0);
    if (key === "Enter") return () => this.edit();
    if (key === "i") return () => this.runner.interrupt();
    if (key === "f") return () => this.fillScreen();
    return () => {}; // JupyterLab's one-letter commands would change cells that are out of sight
  }

  press(event) {
    const action = !document.querySelector(".jp-Dialog") && this.action(event);
    if (!action) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    action();
  }
}
