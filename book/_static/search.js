// Two changes to Sphinx's search. What the query names comes first: a function, or one of the TOPICS
// that _ext/search_names.py lists. And an excerpt gives no answer away.
(() => {
  const ALIASES = { mg: "minigrad", f: "functional", loss: "tensor", model: "module", merge: "gradientmerge" };
  const NOT_IN_EXCERPTS = "details, #what-to-remember, .get-notebook, .headerlink, script, style";

  const stemmer = new Stemmer();
  const words = (text) => text.toLowerCase().replace(/is(?=ation|e|ing)/g, "iz").match(/[\p{L}\p{N}]+/gu) ?? [];
  const letters = (text) => words(text).join("");
  const stems = (text) => words(text).filter((w) => !stopwords.includes(w)).map((w) => stemmer.stemWord(w));

  // How well a name fits the query: 0 if it does not.
  function fit(name, query) {
    if (letters(name) === letters(query)) return 200;
    const [needed, given] = [stems(name), stems(query)];
    if (!needed.length || !needed.every((stem) => given.includes(stem))) return 0;
    if (needed.length === given.length) return 100;
    // Within a longer query, "out of memory" or "LoRA" tells us the topic, but "loss" does not.
    return needed.length > 1 || /.[A-Z]/.test(name) ? needed.length : 0;
  }

  // A result is Sphinx's [page, title, anchor, description]; with no description, it gets an excerpt.
  function topics(query) {
    const fits = TOPICS.map(({ names }) => Math.max(...names.map((name) => fit(name, query))));
    const best = Math.max(1, ...fits);
    const { docnames, titles, alltitles } = Search._index;
    return TOPICS.filter((_, i) => fits[i] === best)
      .flatMap(({ places }) => places)
      .map(([page, anchor]) => {
        const at = docnames.indexOf(page);
        const isHere = ([file, id]) => file === at && `#${id}` === anchor;
        const heading = Object.keys(alltitles).find((title) => alltitles[title].some(isHere));
        return [page, heading ? `${titles[at]} > ${heading}` : titles[at], anchor, null];
      });
  }

  // The API's entries with the query's last name. `mg.checkpoint` and `torch.utils.checkpoint` both
  // find minigrad.checkpoint: the entry whose owner is named wins, and then the shortest.
  function entries(query) {
    const [name, owner = ""] = query.split(".").map(letters).reverse();
    const parts = (result) => result[1].split(".").map(letters).reverse();
    const owned = (result) => parts(result)[1] === (ALIASES[owner] ?? owner);
    return Search.performObjectSearch("", new Set())
      .filter((result) => parts(result)[0] === name)
      .sort((a, b) => owned(b) - owned(a) || a[1].length - b[1].length);
  }

  const fullText = Search._performSearch;
  Search._performSearch = (query) => {
    // Sphinx looks words up in plain objects, and would fail on the `constructor` that they inherit.
    for (const index of [Search._index.terms, Search._index.titleterms]) {
      if (!Object.hasOwn(index, "constructor")) index.constructor = [];
    }
    const code = query.trim().match(/^([\w.]*\w)(\(.*)?$/)?.[1];
    const last = code?.split(".").at(-1) ?? query;
    const listed = TOPICS.some(({ names }) => names.includes(code));
    const [api, taught] = [entries(code ?? query), topics(listed ? code : last)];
    const meantAsCode = code && !listed && /[._(]|[a-z][A-Z]/.test(query);
    const first = meantAsCode ? [...api, ...taught] : [...taught, ...api];
    const rest = fullText(...Search._parseQuery(last)).reverse();
    const seen = new Set();
    const place = ([page, , anchor]) => (page === "book/glossary" ? page : page + anchor);
    const isNew = (result) => !seen.has(place(result)) && seen.add(place(result));
    return [...first, ...rest].filter(isNew).reverse(); // Sphinx shows the last result first
  };

  Search.htmlToText = (html, anchor) => {
    const article = new DOMParser().parseFromString(html, "text/html").querySelector("article");
    const part = (anchor && article.querySelector(`[id="${anchor.slice(1)}"]`)) || article;
    for (const answer of article.querySelectorAll(NOT_IN_EXCERPTS)) answer.replaceChildren();
    let text = part.textContent;
    for (let term = part; term.tagName === "DT"; term = term.nextElementSibling) {
      text += `: ${term.nextElementSibling.textContent}`; // a glossary term, and so its meaning
    }
    return text.replace(/\\[()[\]]/g, "").replace(/\s+/g, " ").trim() || "…"; // less TeX's \( and \)
  };
})();
