// A notebook's cells, grouped into slides by the slide types that Jupyter's own tools use.

const slideshow = (cell) => cell.model.getMetadata("slideshow") ?? {};

export const isCode = (cell) => cell.model.type === "code";
export const isOnSlides = (cell) => !["notes", "skip"].includes(slideshow(cell).slide_type);
export const hasTag = (cell, tag) => (cell.model.getMetadata("tags") ?? []).includes(tag);
export const source = (cell) => cell.model.sharedModel.getSource();

// Each slide is {heading, steps, withCode}, and each step is a list of cells that appear together.
// A figure takes the place of its code, except for the cells in `withCode`.
// A cell's `recall` is the id of an earlier cell, whose figure is shown again below it.
export function slidesOf(cells) {
  const slides = [];
  let heading = "";
  for (const cell of cells.filter(isOnSlides)) {
    const title = !isCode(cell) && source(cell).match(/^#+ (.*)/);
    if (title) heading = title[1].replaceAll("`", "");
    // A notebook with no slide types gets a slide for each heading.
    const { slide_type: type = title ? "slide" : "-", recall } = slideshow(cell);
    if (type === "slide" || type === "subslide" || !slides.length) {
      slides.push({ heading, steps: [[]], withCode: [] });
    } else if (type === "fragment") {
      slides.at(-1).steps.push([]);
    }
    if (hasTag(cell, "try") || hasTag(cell, "keep-code")) slides.at(-1).withCode.push(cell);
    const recalled = cells.filter((other) => other.model.id === recall);
    slides.at(-1).steps.at(-1).push(cell, ...recalled);
  }
  return slides;
}
