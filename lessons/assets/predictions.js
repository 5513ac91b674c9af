// Makes the reader choose, or skip, before the output shows. The rest of the section waits too,
// because its prose and its figures tell the answer. Without this script, everything shows.
"use strict";

(() => {
  const SKIPPED = "skipped";
  const KEY = `stridewise answers ${location.pathname}`;
  const predictions = [...document.querySelectorAll(".sw-predict")];
  if (!predictions.length) return;

  const element = (name, className, textContent = "") =>
    Object.assign(document.createElement(name), { className, textContent });
  const button = (className, words) => Object.assign(element("button", className, words), { type: "button" });

  // A browser may refuse to store anything. The page then works, and forgets.
  function keptAnswers() {
    try {
      return { ...JSON.parse(localStorage.getItem(KEY)) };
    } catch {
      return {};
    }
  }

  function keep(answers) {
    try {
      localStorage.setItem(KEY, JSON.stringify(answers));
    } catch {}
  }

  function following(prediction, end) {
    const found = [];
    for (let part = prediction.nextElementSibling; part && !part.matches(end); part = part.nextElementSibling) {
      found.push(part);
    }
    return found;
  }

  // A whole lesson explains its opening question. But a reader who follows a link to a section wants
  // that section, so then the question holds back only its own section, as the other questions do.
  const opensTheLesson = (prediction) => prediction.matches(":has(~ #exercises):not(h2 ~ *)") && !location.hash;

  function dependingOn(prediction) {
    if (!opensTheLesson(prediction)) return following(prediction, "h2, h3, .sw-forget");
    return following(prediction, "#exercises").filter((part) => !part.matches("h2, h3"));
  }

  function showWhatIsDue() {
    // An attribute and not a class, because the theme styles only the tables that have no class.
    for (const part of document.querySelectorAll("[data-waiting]")) delete part.dataset.waiting;
    const open = predictions.filter((prediction) => !prediction.dataset.answer);
    for (const part of open.flatMap(dependingOn)) part.dataset.waiting = "";
    dispatchEvent(new Event("resize")); // what scrolls can be measured only when it shows
    showScore();
  }

  function showScore() {
    const answered = predictions.filter((it) => it.dataset.answer);
    forget.hidden = !answered.length;
    const score = document.querySelector(".sw-score");
    if (!score) return;
    const missed = answered.filter((it) => it.dataset.answer !== it.dataset.key);
    const right = answered.length - missed.length;
    const words = `You have done ${answered.length} of ${predictions.length} questions, and ${right} of your answers were right.`;
    score.replaceChildren(element("p", "", words));
    // The explanation of the right choice ends with a link to its lesson.
    const links = missed.map((it) => [...it.querySelectorAll(".sw-right a")].at(-1));
    const lessons = [...new Map(links.filter(Boolean).map((it) => [it.pathname, it])).entries()].sort();
    if (!lessons.length) return;
    const list = element("ul", "");
    for (const [, link] of lessons) list.appendChild(element("li", "")).append(link.cloneNode(true));
    score.append(element("p", "", "Read these lessons:"), list);
  }

  function prepare(prediction) {
    const choices = prediction.querySelector(".sw-choices");
    const reveal = prediction.querySelector(".sw-reveal");
    const commit = button("md-button sw-commit", "Show the real output");
    const skip = button("sw-skip", "Skip");
    const status = element("p", "sw-status");
    const hasMore = dependingOn(prediction).length > 0;
    const more = element("p", "sw-more", hasMore ? "The text goes on when you answer or skip." : "");
    status.setAttribute("role", "status");
    status.tabIndex = -1;
    reveal.classList.add("sw-waiting");
    reveal.before(commit, skip, more, status);

    function settle(answer) {
      prediction.dataset.answer = answer;
      for (const input of choices.querySelectorAll("input")) {
        [input.checked, input.disabled] = [input.value === answer, true];
      }
      const why = [...reveal.querySelectorAll(".sw-why")].find((it) => it.dataset.choice === answer);
      if (why) {
        const firstWhy = reveal.querySelector(".sw-why");
        if (why !== firstWhy) firstWhy.before(why);
        why.querySelector(".sw-why-title").append(" (your choice)");
      }
      const isRight = answer === prediction.dataset.key;
      status.textContent = !why ? "You skipped this question." : isRight ? "You were right." : "That is not what happens.";
      reveal.classList.remove("sw-waiting");
      for (const it of [commit, skip, more]) it.remove();
    }

    function answerWith(answer) {
      if (prediction.dataset.answer) return;
      if (answer === undefined) {
        status.textContent = "Choose an answer first, or skip the question.";
        return choices.querySelector("input").focus();
      }
      keep({ ...keptAnswers(), [prediction.dataset.id]: answer });
      settle(answer);
      showWhatIsDue();
      status.focus({ preventScroll: true }); // the button has gone, and focus must not go with it
      // In this order, so that the verdict is on the screen even if the explanation is too long for it.
      for (const part of [reveal.querySelector(".sw-why"), status]) part.scrollIntoView({ block: "nearest" });
    }

    const answerWithTheChoice = () => answerWith(choices.querySelector("input:checked")?.value);
    commit.addEventListener("click", answerWithTheChoice);
    skip.addEventListener("click", () => answerWith(SKIPPED));
    choices.addEventListener("keydown", (event) => event.key === "Enter" && answerWithTheChoice());
    const kept = keptAnswers()[prediction.dataset.id];
    if (typeof kept === "string") settle(kept);
  }

  const forget = element("p", "sw-forget");
  forget.append(button("sw-skip", "Forget my answers on this page"));
  forget.firstChild.addEventListener("click", () => {
    keep({});
    for (const input of document.querySelectorAll(".sw-choices input")) [input.checked, input.disabled] = [false, false];
    location.reload();
  });
  predictions.forEach(prepare);
  predictions[0].parentElement.append(forget);
  showWhatIsDue();
  addEventListener("hashchange", () => {
    showWhatIsDue();
    document.querySelector(":target")?.scrollIntoView();
  });
})();
