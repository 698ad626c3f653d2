// What is shown under a cell. All that comes from Python is set as text, never as HTML.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function button(label, className, onclick) {
  return Object.assign(element("button", className, label), { type: "button", onclick });
}

let viewer; // a promise, from the first tape on

function loadViewer() {
  viewer ??= new Promise((onload, onerror) => {
    const src = new URL("../viewer.js", import.meta.url);
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  });
  return viewer;
}

// On a phone the viewer puts one panel under another. This brings their charts onto one screen,
// to be compared, and puts their tables below.
const CHARTS_FIRST = `@container (max-width: 480px) {
  .several .panel { display: contents; }
  .several :is(.tabs, .tables) { order: 1; }
  .several .tabs::before { content: attr(data-name); font-weight: 650; padding: 3px 0; }
  .several .tabs { flex-wrap: wrap; row-gap: 0; }
}`;

export class Output {
  constructor(className) {
    this.box = element("div", `run-output ${className}`);
  }

  clear() {
    this.box.replaceChildren();
  }

  // A message from Python: see minigrad/course/page/screen.py.
  show(message) {
    if (message.kind === "tapes") this.tapes(message.tapes, message.options);
    else this[message.kind](message.text);
  }

  // An exercise's mark, in place of any that the same run gave it before.
  verdict({ headline, status, lines, tapes }) {
    for (const earlier of this.box.querySelectorAll(".run-verdict")) earlier.remove();
    const advice = {
      "not attempted": ["Put your code in place of `raise NotImplementedError()`, and press Check."],
      "not yet": ["For a hint, press Hint."],
    };
    const text = [headline, ...lines.map((line) => `- ${line}`), ...(advice[status] ?? [])].join("\n");
    this.#add("pre", "run-verdict", text);
    if (tapes.length) this.tapes(tapes, { rise: true }, "run-verdict");
  }

  text(text) {
    if (!this.box.lastElementChild?.matches(".run-text")) this.#add("pre", "run-text");
    this.box.lastElementChild.append(text);
  }

  error(text) {
    this.#add("pre", "run-error", text);
  }

  note(...parts) {
    this.#add("p", "run-note", ...parts);
  }

  // A note that the page cannot run code, which ends with how to run it elsewhere.
  failure(reason) {
    const advice = document.querySelector(".run-locally").cloneNode(true);
    advice.querySelector("span").textContent = reason;
    this.note(...advice.childNodes);
  }

  async tapes(tapes, options, className = "") {
    const figure = element("div", `run-tapes ${className}`);
    this.box.append(figure);
    try {
      await loadViewer();
    } catch {
      viewer = undefined;
      return figure.append("The viewer of tapes could not be downloaded. Try again.");
    }
    MinigradViewer.show(figure, tapes, options);
    figure.shadowRoot.append(element("style", "", CHARTS_FIRST));
    figure.shadowRoot.querySelectorAll(".tabs").forEach((tabs, at) => (tabs.dataset.name = tapes[at].name));
  }

  #add(tag, className, ...parts) {
    const part = element(tag, className, ...parts);
    part.setAttribute("role", "status");
    this.box.append(part);
  }
}
