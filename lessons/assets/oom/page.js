// The form on "Explain my out-of-memory message". The words for each cause are in the page's
// Markdown, so that they can be searched and read without this script.
"use strict";

for (const form of document.querySelectorAll(".sw-oom")) {
  const { read, spell } = OomMessage;
  const { diagnose } = OomCause;
  const box = form.querySelector("textarea");
  const result = form.querySelector(".sw-oom-result");

  const element = (name, words = "", className = "") =>
    Object.assign(document.createElement(name), { textContent: words, className });

  const MOST_MESSAGES = 16;
  const NO_VERDICT = ["unclear", "incomplete", "inconsistent", "partial"];
  const MEANINGS = {
    requested: ["Tried to allocate", "The one request that failed. It is often not the real problem."],
    total: ["Total capacity", "All the memory of this GPU. Check that it is the GPU that you meant to use."],
    free: ["Free", "Memory that no program uses. The request did not fit in here."],
    allocated: ["Allocated by PyTorch", "Your tensors that are alive: weights, gradients, activations and so on."],
    privatePools: ["In private pools", "The part of PyTorch's memory that is kept for CUDA graphs."],
    unused: ["Reserved but unallocated", 'Gaps between your tensors. No gap was large enough. Old versions call this "cached".'],
    reserved: ["Reserved in total", "Your tensors, and the gaps between them."],
    thisProcess: ["This process", "Your tensors, the gaps, and the memory that CUDA and its libraries need for themselves."],
    allowed: ["Allowed", "A limit that your program set, with set_per_process_memory_fraction."],
  };
  const PARTS = {
    allocated: "your tensors",
    unused: "gaps between your tensors",
    cuda: "CUDA and its libraries",
    others: "other processes",
    free: "free",
  };

  function explanation(cause, lead) {
    const source = document.querySelector(`[data-cause="${cause}"]`);
    const copy = source.cloneNode(true);
    const heading = copy.querySelector("h3");
    heading.querySelector(".headerlink")?.remove();
    heading.replaceWith(element("p", `${lead}${heading.textContent}`, "sw-oom-cause"));
    copy.removeAttribute("data-cause");
    return copy;
  }

  function picture(parts, { privatePools }) {
    const [figure, bar, legend] = [element("div"), element("div", "", "sw-oom-bar"), element("ul", "", "sw-oom-legend")];
    for (const [name, words] of Object.entries({ ...PARTS, ...(privatePools && { allocated: "your tensors, and CUDA graphs" }) })) {
      bar.appendChild(element("span", "", `sw-oom-${name}`)).style.flexGrow = parts[name] / 2 ** 20;
      const isGuess = parts.isGuessed && parts.others > 0 && ["cuda", "others"].includes(name);
      const entry = legend.appendChild(element("li", `${words}: ${isGuess ? "about " : ""}${spell(parts[name])}`));
      entry.prepend(element("span", "", `sw-oom-${name}`));
    }
    figure.append(element("p", "This is how the GPU's memory was divided:"), bar, legend);
    if (parts.isGuessed && parts.others > 0) {
      const guess = "The message does not say how much CUDA needed for itself, so this page assumed 1 GiB.";
      figure.append(element("p", guess));
    }
    return figure;
  }

  function table(numbers) {
    const rows = Object.entries(MEANINGS)
      .filter(([name]) => numbers[name] !== undefined)
      .map(([name, [label, meaning]]) => [label, spell(numbers[name]), meaning]);
    for (const { id, bytes } of numbers.processes) {
      rows.push([`Process ${id}`, spell(bytes), "A process on this GPU. Inside a container, it may be your own."]);
    }
    const made = element("table");
    made.className = "sw-oom-numbers";
    made.createTHead().insertRow().append(...["Number", "Size", "Meaning"].map((words) => element("th", words)));
    const body = made.createTBody();
    for (const row of rows) body.insertRow().append(...row.map((words) => element("td", words)));
    return rows.length ? [made] : [];
  }

  function causeName(numbers) {
    const heading = document.querySelector(`[data-cause="${diagnose(numbers).cause}"] h3`);
    return heading.firstChild.textContent;
  }

  // Each rank prints its own message, and their causes may differ.
  function chooser(messages) {
    const list = element("fieldset", "", "sw-oom-several");
    list.append(element("legend", `Your text has ${messages.length} different messages. Choose the one to explain. The first error is often the cause of the others.`));
    messages.slice(0, MOST_MESSAGES).forEach((numbers, at) => {
      const place = numbers.gpu === undefined ? "" : `, GPU ${numbers.gpu}`;
      const radio = Object.assign(element("input"), { type: "radio", name: "sw-oom-message", checked: at === 0 });
      radio.addEventListener("change", () => explain(numbers));
      list.appendChild(element("label", ` Message ${at + 1}${place}: ${causeName(numbers)}`)).prepend(radio);
    });
    return list;
  }

  function explain(numbers, other) {
    const { cause, also = [], parts } = numbers ? diagnose(numbers) : { cause: other ?? "unknown" };
    const isVerdict = numbers && !NO_VERDICT.includes(cause);
    result.dataset.found = cause;
    result.replaceChildren(explanation(cause, isVerdict ? "The likely cause: " : ""));
    if (parts) result.append(picture(parts, numbers));
    if (numbers) result.append(...table(numbers));
    result.append(...also.map((name) => explanation(name, "This also takes memory: ")));
  }

  function update() {
    form.querySelector(".sw-oom-several")?.remove();
    result.replaceChildren();
    if (!box.value.trim()) return;
    const { messages, other } = read(box.value);
    // A traceback may repeat only the start of a message, or quote it as source code.
    const whole = messages.filter((numbers) => diagnose(numbers).cause !== "incomplete");
    if (whole.length > 1) result.before(chooser(whole));
    explain(whole[0] ?? messages[0], other);
  }

  box.addEventListener("input", update);
  for (const button of form.querySelectorAll("[data-example]")) {
    button.addEventListener("click", () => {
      box.value = button.dataset.example;
      update();
    });
  }
  // Search sends a message here after the #, which the browser sends to no server.
  function takeFromAddress() {
    const message = new URLSearchParams(location.hash.slice(1)).get("message");
    if (message === null) return;
    history.replaceState(null, "", location.pathname);
    box.value = message;
    update();
  }

  form.hidden = false;
  takeFromAddress();
  addEventListener("hashchange", takeFromAddress);
  addEventListener("pageshow", update); // the browser puts the text back after Back
}
