// The playground: each example can be edited and run, and keeps the reader's changes.
import { Cell } from "./cell.js";
import { Session } from "./session.js";

export function setUp({ runtime }) {
  const session = new Session(runtime);
  for (const block of document.querySelectorAll("article .example")) {
    const run = async () => {
      cell.open();
      await session.run({ code: cell.source }, cell.output);
    };
    const cell = new Cell(session, block, {
      id: block.id,
      label: "Your code",
      original: block.querySelector("pre").textContent.trimEnd(),
      invitation: "Edit",
      actions: [session.actionButton("Run", "primary", run)],
    });
  }
  session.introduce(
    `Python runs in your browser, after a download of ${session.size}. Your changes are kept there too.`,
  );
}
