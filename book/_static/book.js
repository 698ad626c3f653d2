// On a phone, a wide figure keeps a size at which its labels can be read, and scrolls sideways.
// A button above it shows the whole figure instead.
document.addEventListener("DOMContentLoaded", () => {
  const READABLE = 0.8; // of the width that a figure states, at which its text matches the page's
  const COLUMN = 760; // pixels: no figure need scroll on a desktop
  const make = (tag, className) => Object.assign(document.createElement(tag), { className });

  for (const image of document.querySelectorAll("article img[style*=width]")) {
    const [frame, button, scroller] = [make("div", "picture"), make("button", ""), make("div", "scroller")];
    const least = Math.min(READABLE * parseFloat(image.style.width), COLUMN);
    frame.style.setProperty("--least", `${least}px`);
    new ResizeObserver(() => (button.hidden = frame.clientWidth >= least)).observe(frame);

    const show = (whole) => {
      frame.classList.toggle("whole", whole);
      button.textContent = whole ? "Enlarge the figure" : "Swipe sideways, or show it whole";
    };
    button.onclick = () => show(!frame.classList.contains("whole"));
    show(image.classList.contains("whole"));

    const picture = image.closest("a") ?? image;
    picture.replaceWith(frame);
    scroller.append(picture);
    frame.append(button, scroller);
  }
});

// A phone shows no scrollbar, so code, output, a table or a formula that is too wide would look cut
// off. It says that it scrolls, and fades out at the edge that has more.
addEventListener("load", async () => {
  await window.MathJax?.startup?.promise;
  const mark = (box) => {
    box.classList.toggle("scrolls", box.scrollWidth > box.clientWidth + 2);
    box.classList.toggle("at-end", box.scrollLeft + box.clientWidth >= box.scrollWidth - 2);
  };
  // Marking changes a box's height, which must wait until the observer has finished.
  const observer = new ResizeObserver((seen) => requestAnimationFrame(() => seen.forEach(({ target }) => mark(target))));
  const boxes = "pre, div.math mjx-container, .pst-scrollable-table-container, .text_html";
  for (const box of document.querySelectorAll(`article :is(${boxes})`)) {
    observer.observe(box);
    box.addEventListener("scroll", () => mark(box));
  }
});

// Paper has no click, so the answers to the predictions are printed.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:is(.answer, .asserts):not([open])");
  for (const fold of closed) fold.open = true;
  addEventListener("afterprint", () => closed.forEach((fold) => (fold.open = false)), { once: true });
});
