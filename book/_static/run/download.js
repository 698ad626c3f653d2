// Links to the reader's notebook. Each always has it as its address, so that "Save link as" works.

export class Download {
  #address;

  constructor(name, links) {
    Object.assign(this, { name, links });
    for (const link of links) {
      link.download = name;
      // A middle click or a Ctrl+click would open the address in a tab, and lose the file's name.
      link.onauxclick = link.onclick = (event) => {
        const wantsTab = event.button === 1 || (event.button === 0 && (event.ctrlKey || event.metaKey || event.shiftKey));
        if (!wantsTab) return;
        event.preventDefault();
        setTimeout(() => link.click());
      };
    }
  }

  offer(notebook) {
    const file = new File([JSON.stringify(notebook, null, 1)], this.name, { type: "application/x-ipynb+json" });
    URL.revokeObjectURL(this.#address);
    this.#address = URL.createObjectURL(file);
    for (const link of this.links) link.href = this.#address;
  }
}
