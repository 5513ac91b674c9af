// Finds the documented messages, or the glossary's term, in what the reader typed or pasted.
//
// A paste loses its line ends, and sometimes no space replaces them. So texts are compared by
// their letters alone. That also drops the reader's own numbers.
"use strict";

window.searchMatch = (() => {
  const MOST_ENTRIES = 3;
  const LONGEST_NAME = 150; // in letters: the gap that a name or a dtype may fill
  const FEWEST_LETTERS = 10;
  const COLOUR_CODES = /\x1b?\[[\d;]+m/g;
  const LABEL = /(Error|Warning|Exception): /;
  const LEADING_LABEL = /^[\w.]*(Error|Warning): /;
  const IS_AN_ERROR = /(Error|Exception): |Traceback \(most recent|Exception \S+ \S|[Ee]xit ?code\W+\d|Watchdog caught/;
  const [LONGEST_PREFIX, LONGEST_PASTE] = [300, 30_000];
  const UNCOVERED = {
    location: "reference/by_symptom.html#if-your-error-is-not-here",
    title: "This course does not cover this error",
    text: "It is not in our list of errors about tensors and memory. The results below only share some words with it.",
  };
  const COMMON_WORDS = new Set(
    ("a an and are as at be been but by can does for from has have i if in is it my not of on or " +
      "that the this to was what when which with you").split(" "),
  );

  const letters = (text) => text.toLowerCase().replace(/[^a-z]+/g, "");
  const length = (pieces) => pieces.join("").length;
  const uncommon = (words) => words.filter((word) => !COMMON_WORDS.has(word.toLowerCase()));

  // The runs of words that every reader's message has. Shapes, numbers and names come between.
  function fixedPieces(sentence) {
    const isName = (word, before) =>
      /[\d_…]|\w\.\w|^"/.test(word) || (/^[A-Z][a-z]/.test(word) && /[^:]$/.test(before));
    return sentence
      .replace(/\[[^\]]*\]/g, " … ")
      .split(" ")
      .map((word, index, words) => (isName(word, words[index - 1] ?? "") ? "|" : word))
      .map((word) => word.toLowerCase().replace(/[,;]$/, "|").replace(/[^a-z|]/g, ""))
      .join("")
      .split("|")
      .filter((piece) => piece.length > 3);
  }

  function prepare(entry) {
    const message = entry.phrase.replace(LEADING_LABEL, "");
    const sentences = message.split(/(?<=[^.]\.) /);
    // Versions of PyTorch differ most in the later sentences, and in long remarks in parentheses.
    const opening = fixedPieces(sentences[0].replace(/\((\w+ ){7,}\w+\)/g, "…"));
    const isShort = !message.includes("…") && (length(opening) < FEWEST_LETTERS || /^\w+$/.test(message));
    return {
      entry,
      letters: letters(message),
      pieces: sentences.flatMap(fixedPieces),
      opening: new RegExp(opening.join(`.{0,${LONGEST_NAME}}?`) || "(?!)"),
      // A short message has too few letters to be known by. "exit code 137" must keep its number, and
      // "Killed" its capital. A name, such as CUBLAS_STATUS_ALLOC_FAILED, is not the reader's own.
      exactly: isShort ? new RegExp(message.split(/[^\w-]+/).filter(Boolean).join("\\W*") + "(?![a-z\\d])") : null,
    };
  }

  let prepared;
  const messages = () => (prepared ??= (window.searchEntries?.messages ?? []).map(prepare));

  // A message is there if its first sentence is, or if most of a long message is.
  function matchesIn(text) {
    const pasted = letters(text);
    const matches = [];
    for (const { entry, pieces, opening, exactly } of messages()) {
      if (exactly) {
        const at = text.search(exactly);
        if (at >= 0) matches.push({ entry, start: letters(text.slice(0, at)).length, shared: 0 });
        continue;
      }
      const start = pasted.search(opening);
      const shared = length(pieces.filter((piece) => pasted.includes(piece)));
      if (start >= 0) matches.push({ entry, start, shared });
      else if (shared >= Math.max(60, length(pieces) / 2)) {
        matches.push({ entry, start: pasted.length, shared });
      }
    }
    // One message may quote another. The outer message starts first.
    matches.sort((a, b) => a.start - b.start || b.shared - a.shared);
    return matches.map((match) => match.entry);
  }

  // The last error comes first, because it stopped the program. Warnings come after all errors.
  function wholeMessages(text) {
    const parts = ["", ...text.split(LABEL)]; // a label, its text, a label, its text…
    const [errors, warnings, seen] = [[], [], new Set()];
    for (let index = parts.length - 1; index > 0; index -= 2) {
      if (seen.has(parts[index])) continue;
      seen.add(parts[index]);
      const found = matchesIn(parts[index]);
      if (parts[index - 1] === "Warning") warnings.push(...found.splice(0, 1));
      errors.push(...found);
    }
    return { errors, warnings };
  }

  // One or two words are a topic, not a quotation, unless they are the whole message.
  function partsOfMessages(text) {
    const part = text.split(LABEL).at(-1).trim();
    const [typed, words] = [letters(part), part.split(/\s+/).filter(letters)];
    const isQuotation = words.length >= 3 && uncommon(words).length >= 2 && typed.length >= 11;
    return messages()
      .filter((it) => (isQuotation ? it.letters.includes(typed) : it.letters === typed && !/\d/.test(it.entry.phrase)))
      .map((it) => it.entry);
  }

  function term(text) {
    const spelling = (words) => words.toLowerCase().replace(/[^a-z\d_]+/g, "");
    const typed = spelling(text);
    const named = (name) => window.searchEntries?.terms.find((it) => spelling(it.phrase) === name);
    return named(typed) ?? named(typed.replace(/s$/, "")) ?? named(typed.replace(/es$/, ""));
  }

  // The address carries only the message and not the whole log, which may be very long.
  function explainer(text) {
    const { messages } = OomMessage.read(text);
    if (!messages.some((numbers) => numbers.requested !== undefined)) return undefined;
    const first = Math.max(text.search(/OutOfMemoryError|out of memory|Tried to allocate|Allocation on/), 0);
    const from = Math.max(text.lastIndexOf("\n", first) + 1, first - LONGEST_PREFIX);
    const message = new URLSearchParams({ message: text.slice(from, first + LONGEST_PASTE) });
    return {
      phrase: "out of memory",
      location: `reference/oom_message.html#${message}`,
      title: "Explain this out-of-memory message",
      text: "This page shows what each of your numbers means, and the likely cause.",
      page: "Explain my out-of-memory message",
    };
  }

  /** The entries that must come first, in order. Each names the page that has it. */
  function entriesFor(query) {
    const defined = term(query);
    if (defined) return [{ ...defined, page: "Glossary" }];
    const text = query.replace(COLOUR_CODES, "");
    const { errors, warnings } = wholeMessages(text);
    const explained = explainer(text);
    const found = errors.length || warnings.length ? errors : partsOfMessages(text);
    const isUncovered = !found.length && !explained && (warnings.length ? /Error: / : IS_AN_ERROR).test(text);
    return [explained, isUncovered && UNCOVERED, ...found, ...warnings]
      .filter((entry, index, all) => entry && all.findIndex((other) => other?.location === entry.location) === index)
      .slice(0, MOST_ENTRIES)
      .map((entry) => ({ page: "Find a bug by its symptom", ...entry }));
  }

  /** The words that are worth a search. Of a traceback, they are the words of its last message. */
  function keywords(query) {
    const parts = query.replace(COLOUR_CODES, "").split(LABEL);
    const message = parts.findLast((part) => part.trim()) ?? "";
    const words = message.match(/[\p{L}\d_]+(?:'\p{L}+)?/gu) ?? [];
    const telling = uncommon(words).filter((word) => /\p{L}./u.test(word));
    return [...new Set(telling.length ? telling : words)];
  }

  return { entriesFor, keywords, letters };
})();
