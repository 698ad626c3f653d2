// Python, in a thread of its own, so that the page stays alive and can end an endless loop.
// The first message brings the runtime's files. The second, and last, is a request for `respond`.
let respond;

async function start({ folder, files, packages, snapshot }) {
  // Pyodide fetches its large files itself. Give it the copies that the page already has.
  const download = fetch;
  self.fetch = (address, options) => {
    const file = files[String(address).split("/").pop()];
    return file ? Promise.resolve(new Response(file)) : download(address, options);
  };
  // Pyodide would wait for ever on code that this browser cannot compile.
  if (!WebAssembly.validate(await files["pyodide.asm.wasm"].arrayBuffer())) {
    throw new Error("this browser cannot run its WebAssembly");
  }
  const { loadPyodide } = await import(`${folder}pyodide.mjs`);
  // A copy of the first Python's memory, made before it ran anything, starts the later ones sooner.
  const how = snapshot ? { _loadSnapshot: snapshot } : { _makeSnapshot: true };
  const pyodide = await loadPyodide({ indexURL: folder, ...how });
  const made = snapshot ? undefined : pyodide.makeMemorySnapshot();
  const extractDir = pyodide.pyimport("site").getsitepackages().get(0);
  for (const name of packages) {
    pyodide.unpackArchive(await files[name].arrayBuffer(), "zip", { extractDir });
  }
  respond = pyodide.pyimport("minigrad.course.page.buttons").respond;
  postMessage({ kind: "done", snapshot: made });
}

self.onmessage = async ({ data }) => {
  try {
    if (respond) respond(JSON.stringify(data), (message) => postMessage(JSON.parse(message)));
    else await start(data);
  } catch (error) {
    postMessage({ kind: "crashed", text: String(error.message ?? error).trim().split("\n").pop() });
  }
};
