// The page's side of Python: it downloads the runtime, and starts, asks and stops the worker.
// A worker serves one request, so nothing that one run does to Python can reach the next.

export class CannotStart extends Error {}
export class Stopped extends Error {}

export class Python {
  #files = {}; // kept, so that starting again downloads nothing large
  #snapshot; // see worker.js
  #worker;
  #started; // a promise, from the moment that Python is first wanted
  #interrupt; // rejects the request that is waiting or running, if there is one

  // `onProgress` gets the bytes so far and in all, and nothing once the start is over.
  constructor(runtime, onProgress) {
    this.runtime = runtime;
    this.folder = new URL(`../${runtime.folder}`, import.meta.url).href;
    this.onProgress = onProgress;
  }

  start() {
    this.#started ??= this.#start()
      .catch((error) => {
        this.#end(); // so that the next request tries again
        throw new CannotStart(error.message);
      })
      .finally(() => this.onProgress());
    return this.#started;
  }

  // Sends a request (see minigrad/course/page/buttons.py), and returns the last message back.
  async run(request, onMessage) {
    const stopped = new Promise((_, reject) => (this.#interrupt = reject));
    await Promise.race([this.start(), stopped]);
    try {
      return await Promise.race([this.#ask(request, onMessage), stopped]);
    } finally {
      this.#end(); // with no special headers from the server, this is also the only way to stop it
      this.start().catch(() => {}); // while the reader reads. The next request reports a failure.
    }
  }

  stop() {
    this.#interrupt?.(new Stopped());
  }

  async #start() {
    const { sizes, packages } = this.runtime;
    const total = Object.values(sizes).reduce((a, b) => a + b);
    let loaded = Object.values(this.#files).reduce((sum, file) => sum + file.size, 0);
    this.onProgress(loaded, total);
    const count = (bytes) => this.onProgress((loaded += bytes), total);
    const missing = Object.keys(sizes).filter((name) => !this.#files[name]);
    const results = await Promise.allSettled(missing.map((name) => this.#download(name, count)));
    for (const result of results) if (result.status === "rejected") throw result.reason;
    this.#worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
    const ready = await this.#ask({ folder: this.folder, files: this.#files, packages, snapshot: this.#snapshot });
    this.#snapshot ??= ready.snapshot;
  }

  async #download(name, count) {
    const response = await fetch(this.folder + name);
    if (!response.ok) throw new Error(`${name}: status ${response.status}`);
    const reader = response.body.getReader();
    const parts = [];
    for (let part; !(part = await reader.read()).done; ) {
      parts.push(part.value);
      count(part.value.length);
    }
    const file = new Blob(parts, { type: name.endsWith(".wasm") ? "application/wasm" : "" });
    if (file.size !== this.runtime.sizes[name]) throw new Error(`${name} came damaged`);
    this.#files[name] = file;
  }

  #ask(request, onMessage) {
    return new Promise((resolve, reject) => {
      this.#worker.onerror = (event) => reject(new Error(event.message ?? "no worker"));
      this.#worker.onmessage = ({ data }) => {
        if (data.kind === "done") resolve(data);
        else if (data.kind === "crashed") reject(new Error(data.text));
        else onMessage(data);
      };
      this.#worker.postMessage(request);
    });
  }

  #end() {
    this.#worker?.terminate();
    this.#worker = this.#started = undefined;
  }
}
