// One tape's column in the viewer: its heading, its chart, and what is alive at its moment.

class Panel {
  constructor(tape, viewer, fewRows) {
    Object.assign(this, { tape, viewer, tick: tape.peakTick });
    this.picked = null; // the band, bar or phase that the card describes
    this.canvases = [make("canvas"), make("canvas")];
    this.surface = Object.assign(make("div.chart", ...this.canvases), {
      tabIndex: 0,
      role: "slider",
      ariaLabel: tape.name ? `Moment of ${tape.name}` : "Moment",
      ariaValueMin: 0,
      ariaValueMax: tape.kernels.length - 1,
    });
    this.card = new Card(tape);
    this.moment = make("div.moment");
    this.tables = new Tables(tape, fewRows);
    const tabs = Object.entries(TABLES).map(([name, title]) => {
      return Object.assign(
        button(title, () => viewer.showTable(name)),
        { name },
      );
    });
    this.element = make(
      "section.panel",
      this.heading(),
      make("div.stage", this.surface, this.card.element),
      this.moment,
      make("div.tabs", ...tabs),
      this.tables.element,
    );
    listenToPointers(this, viewer);
    listenToKeys(this, viewer);
  }

  heading() {
    const { name, peak, limit, recompute } = this.tape;
    const { yardstick, rise } = this.viewer.scale;
    const notes = [`${rise ? "rise" : "peak"} ${formatSize(peak)}`];
    const ratio = peak / yardstick.peak;
    if (yardstick.peak > 0 && Math.abs(ratio - 1) >= 0.005) {
      const change = `${ratio < 1 ? "−" : "+"}${percent(Math.abs(ratio - 1))}`;
      notes[0] += ` (${ratio >= 2 ? `×${ratio.toFixed(1)}` : change})`;
    }
    if (recompute) notes.push(`${percent(recompute)} recomputed`);
    const spans = notes.map((note) => make("span", note));
    if (limit !== null) {
      spans.push(peak <= limit ? make("span", "fits") : make("span.alarm", "over the limit"));
    }
    return make("header", name ? make("b.name", name) : "", make("div.notes", ...spans));
  }

  // The card goes with the picture or the moment that it described.
  moveTo(tick) {
    this.tick = tick;
    this.pick(null);
  }

  pick(thing, tick, x) {
    this.picked = thing && { thing, tick, x };
    this.viewer.requestFrame();
  }

  inspect({ x, y }, reach) {
    this.pick(this.geometry.thingAt(x, y, reach), this.geometry.tickAt(x), x);
  }

  // The keyboard's way to point: up through the bands at this moment, or down through its bars.
  pickNext(direction) {
    const { tape, tick } = this;
    const bars = aliveAt(tape, tick).filter((life) => life.row !== null);
    const bands = bandsAt(tape, tick).filter(({ low, high }) => high > low);
    const things = [
      ...bars.sort((a, b) => a.bottom - b.bottom).map((life) => ({ life })),
      ...bands.map(({ layer }) => ({ layer })),
    ];
    const now = this.picked?.thing ?? {};
    const index = things.findIndex(({ life, layer }) => life === now.life && layer === now.layer);
    const first = direction > 0 ? bars.length : bars.length - 1;
    const thing = things[clamp(index < 0 ? first : index + direction, 0, things.length - 1)];
    if (thing) this.pick(thing, tick, this.geometry.x(middleOf(tape, tick)));
  }

  // Each part is made again only if what it shows has changed.
  render(paints, isStale) {
    const { surface, tape } = this;
    if (this.tables.tick !== this.tick) this.writeMoment();
    if (isStale || !this.chart) {
      const magnified = surface.getBoundingClientRect().width / surface.offsetWidth || 1;
      const pixelRatio = clamp((devicePixelRatio * Math.round(20 * magnified)) / 20, 1, 3);
      const width = Math.max(100, surface.clientWidth);
      const height = Math.max(150, surface.clientHeight);
      if (width !== this.geometry?.width) this.tables.shrink();
      this.geometry = new Geometry(tape, { ...this.viewer.scale }, width, height, pixelRatio);
      this.chart = new Chart(this.geometry, paints, ...this.canvases);
    }
    this.chart.drawFront(this.tick, this.picked?.thing);
    this.card.show(this.picked, this.geometry, this.viewer.root);
  }

  writeMoment() {
    const { tape, tick } = this;
    this.tables.show(tick);
    const state = this.viewer.scale.rise ? "above the start" : "alive";
    this.moment.replaceChildren(
      make("b", formatSize(tape.total[tick])),
      ` ${state} ${when(tape, tick)}${tape.total[tick] === tape.peak ? ": the peak" : ""}`,
    );
    this.surface.ariaValueNow = tick;
    this.surface.ariaValueText = this.moment.title = this.moment.textContent;
  }
}
