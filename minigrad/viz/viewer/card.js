// The card that says what a band, a bar or a phase is.

class Card {
  constructor(tape) {
    this.tape = tape;
    this.element = Object.assign(make("div.card"), { role: "status" });
    this.picked = null;
  }

  // `picked` is {thing, tick, x}, or null for no card.
  show(picked, geometry, viewer) {
    if (picked === this.picked) return;
    this.picked = picked;
    this.element.replaceChildren();
    if (!picked) return;
    const { layer, title, facts } = describe(this.tape, picked.tick, picked.thing);
    const lineOf = (line) => {
      if (typeof line === "string") return make("div", line);
      return make("div.part", make("span", line.text), make("span.muted", formatSize(line.bytes)));
    };
    const entries = facts.flatMap(([label, ...lines]) => {
      return [make("dt", label), make("dd", ...lines.map(lineOf))];
    });
    this.element.append(make("b", layer ? swatch(layer) : "", title), make("dl", ...entries));
    this.place(picked, geometry.ribbon.bottom, viewer);
  }

  // A bar's card goes above the bars, and a band's over them, so neither hides what it describes.
  // But a card never leaves the viewer, whose edge may be that of a slide.
  place({ thing, x }, divide, { clientWidth, clientHeight }) {
    const { offsetWidth: width, offsetHeight: height, parentElement: stage, style } = this.element;
    const left = clamp(stage.offsetLeft + x - width / 2, 4, clientWidth - width - 4);
    const top = stage.offsetTop + (thing.life ? divide - height : divide + 3);
    style.left = `${left - stage.offsetLeft}px`;
    style.top = `${Math.max(0, Math.min(top, clientHeight - height - 4)) - stage.offsetTop}px`;
  }
}
