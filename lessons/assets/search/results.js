// Stands between the theme's search box and its search worker. The theme still draws the results.
//
// The worker reads quotes, colons and minus signs as operators, and it is slow on a long text. So
// it gets only a few plain words. The entries that match.js finds go before the worker's results.
"use strict";

(() => {
  const [SETUP, QUERY, RESULT] = [0, 2, 3]; // the theme's types of message
  const MOST_WORDS = 8;
  const LONGEST_WORD = 60;
  const MOST_HIGHLIGHTED_WORDS = 2;
  const PHRASE_BOOST = 100;
  const TOP_SCORE = 1e12; // Enter opens the link with the highest score
  const { entriesFor, keywords, letters } = searchMatch;
  const root = new URL("../../", document.currentScript.src);

  // The box drops the line ends of a paste. They show where a log's prefixes are, so they are kept here.
  let pasted = "";
  const withLines = (query) => (query.replace(/\s/g, "") === pasted.replace(/\s/g, "") ? pasted : query);
  addEventListener("paste", ({ clipboardData }) => (pasted = clipboardData.getData("text")), { capture: true });

  const asHtml = (text) => Object.assign(document.createElement("p"), { textContent: text }).innerHTML;

  // The theme takes the last link as the heading. It leads to the entry too, not to the page's top.
  function asResult({ location, title, text, page }, score) {
    const link = { location, score, terms: {} };
    return [
      { ...link, title: asHtml(title), text: `<p>${asHtml(text)}</p>` },
      { ...link, title: page, text: "" },
    ];
  }

  // Each result is a page with its sections. The entries' page stays only if it has more to show.
  function withoutEntries(results, entries) {
    const listed = new Set(entries.map((entry) => entry.location));
    const pages = new Set(entries.map((entry) => entry.location.split("#")[0]));
    return results
      .map((links) => links.filter((link) => !listed.has(link.location)))
      .filter((links) => links.some((link) => !pages.has(link.location)));
  }

  // The opened page highlights each of the `terms`, even inside other words.
  function limitHighlights(results, words) {
    const isKept = ([term]) => words.length <= MOST_HIGHLIGHTED_WORDS && term.length > 2;
    for (const link of results.flat()) {
      link.terms = Object.fromEntries(Object.entries(link.terms).filter(isKept));
    }
  }

  // The worker knows nothing about the order of words.
  function preferPhrase(results, query, sections) {
    if (!/\S\s+\S/.test(query)) return;
    const phrase = letters(query);
    for (const links of results) {
      for (const link of links) {
        if (sections.get(link.location)?.includes(phrase)) link.score *= PHRASE_BOOST;
      }
      links.sort((a, b) => b.score - a.score);
    }
    results.sort((a, b) => b[0].score - a[0].score);
  }

  class SearchWorker extends EventTarget {
    #worker;
    #sections = new Map(); // the letters of each section, by its location
    #running = null;
    #waiting = null; // only the newest query waits, so fast typing builds no queue

    constructor(worker) {
      super();
      this.#worker = worker;
      worker.addEventListener("message", ({ data }) => this.#receive(data));
    }

    postMessage(message) {
      if (message.type === QUERY) {
        this.#waiting = message.data;
        if (!this.#running) this.#runNext();
        return;
      }
      if (message.type === SETUP) {
        for (const { location, title, text } of message.data.docs) {
          this.#sections.set(location, letters(`${title} ${text}`.replace(/<[^>]*>|&\w+;/g, "")));
        }
      }
      this.#worker.postMessage(message);
    }

    #runNext() {
      const query = this.#waiting;
      const entries = entriesFor(withLines(query));
      // A documented message gives better words than a log with paths in it.
      const words = keywords(entries[0]?.phrase ?? query)
        .filter((word) => word.length <= LONGEST_WORD)
        .slice(0, MOST_WORDS);
      [this.#running, this.#waiting] = [{ query, words, entries }, null];
      this.#worker.postMessage({ type: QUERY, data: words.join(" ") });
    }

    #receive(message) {
      if (message.type === RESULT) {
        if (this.#waiting !== null) return this.#runNext();
        message = { ...message, data: { items: this.#arrange(message.data.items) } };
        this.#running = null;
      }
      this.dispatchEvent(new MessageEvent("message", { data: message }));
    }

    #arrange(results) {
      const { query, words, entries } = this.#running;
      const others = withoutEntries(results, entries);
      limitHighlights(others, words);
      preferPhrase(others, query, this.#sections);
      return [...entries.map((entry, index) => asResult(entry, TOP_SCORE - index)), ...others];
    }
  }

  window.Worker = new Proxy(Worker, {
    construct(Original, [address, ...rest]) {
      const worker = new Original(address, ...rest);
      return `${address}`.includes("/workers/search.") ? new SearchWorker(worker) : worker;
    },
  });

  const isSearchBox = (element) => element.matches?.(".md-search__input");

  // The theme waits for a key to come up, so it would miss a paste with the mouse.
  addEventListener("input", ({ target }) => {
    if (isSearchBox(target)) target.dispatchEvent(new KeyboardEvent("keyup"));
  });

  // Enter may come right after the paste, before the theme has drawn the results.
  function openTheEntry(event) {
    if (event.key !== "Enter" || event.isComposing || !isSearchBox(event.target)) return;
    const [entry] = entriesFor(withLines(event.target.value));
    if (!entry) return;
    event.preventDefault();
    event.stopPropagation();
    const toggle = document.getElementById("__search");
    if (toggle.checked) toggle.click();
    event.target.blur();
    location.assign(new URL(entry.location, root));
  }
  addEventListener("keydown", openTheEntry, { capture: true });
})();
