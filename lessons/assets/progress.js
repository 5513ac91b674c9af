// Shows which exercises are solved. Only `stridewise start` adds the tag that this looks for.
"use strict";

(() => {
  const address = document.querySelector('meta[name="sw-progress"]')?.content;
  const names = [...document.querySelectorAll("[data-exercise]")];
  const lessons = [...document.querySelectorAll("[data-exercises]")]; // in the home page's table
  if (!address || !(names.length || lessons.length)) return;
  const BETWEEN_LOOKS = 2000;
  const badges = names.map((name) => name.appendChild(document.createElement("span")));
  const total = document.querySelector(".sw-byline")?.appendChild(document.createElement("span"));

  function show(standings) {
    const solved = (ids) => ids.filter((id) => standings[id] === "solved").length;
    const here = names.map((name) => name.dataset.exercise);
    here.forEach((id, at) => {
      const standing = standings[id];
      badges[at].className = standing === "todo" ? "" : `sw-standing sw-${standing}`;
      badges[at].textContent = standing === "todo" ? "" : standing;
    });
    if (total) total.textContent = ` · ${solved(here)} of ${here.length} exercises solved`;
    for (const lesson of lessons) {
      const ids = lesson.dataset.exercises.split(" ");
      lesson.textContent = `${solved(ids)} of ${ids.length} solved`;
      lesson.className = solved(ids) === ids.length ? "sw-standing sw-solved" : "sw-count";
    }
  }

  // If `start` has stopped, the reader may start it again, so the page keeps asking.
  async function look() {
    if (document.hidden) return;
    const standings = await fetch(address).then((reply) => reply.json()).catch(() => null);
    if (standings) show(standings);
  }

  setInterval(look, BETWEEN_LOOKS);
  document.addEventListener("visibilitychange", look);
  look();
})();
