// The pages work without this. It keeps them up to date, and carries a long search on.
"use strict";

const main = document.querySelector("main");
const offline = document.getElementById("offline");
const pause = (seconds) => new Promise((done) => setTimeout(done, seconds * 1000));

async function fetchPage(address) {
  const answer = await fetch(address).catch(() => null);
  const text = answer?.ok ? await answer.text().catch(() => null) : null;
  offline.hidden = text !== null;
  return text === null ? null : new DOMParser().parseFromString(text, "text/html");
}

// Replaces a part only if it has changed, and keeps the reader's focus, selection, open menus and typing.
function update(part, fresh) {
  for (const menu of part.querySelectorAll("details[open]")) {
    fresh.ownerDocument.getElementById(menu.id)?.setAttribute("open", "");
  }
  const selection = getSelection();
  if (part.innerHTML === fresh.innerHTML || (!selection.isCollapsed && part.contains(selection.anchorNode))) return;
  const name = (control) => control.id || control.getAttribute("href") || control.textContent;
  const focused = part.contains(document.activeElement) ? name(document.activeElement) : null;
  const isTouched = (field) => field === document.activeElement || (field.type === "checkbox" ? field.checked : field.value !== field.defaultValue);
  if ([...part.querySelectorAll("input, textarea")].some(isTouched)) return;
  part.replaceChildren(...fresh.childNodes);
  [...part.querySelectorAll("a:not([tabindex]), button, summary")]
    .find((control) => name(control) === focused)
    ?.focus({ preventScroll: true });
}

let isPressed = false;
addEventListener("pointerdown", () => (isPressed = true));
for (const ending of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(ending, () => (isPressed = false));
}

async function keepUpToDate() {
  while (Number(main.dataset.refresh)) {
    await pause(Number(main.dataset.refresh));
    const page = document.hidden ? null : await fetchPage(location.href);
    // A link that is replaced between press and release would lose its click.
    if (!page || isPressed) continue;
    document.title = page.title;
    main.dataset.refresh = page.querySelector("main").dataset.refresh;
    for (const part of main.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(part.id);
      if (fresh) update(part, fresh);
    }
  }
}

async function goOnSearching() {
  for (let next; (next = document.querySelector("[data-go-on]")); ) {
    next.hidden = true;
    const page = await fetchPage(next.href);
    next.hidden = false;
    if (!page) return;
    document.getElementById("found").append(...page.getElementById("found").children);
    document.getElementById("rest").replaceChildren(...page.getElementById("rest").childNodes);
  }
}

function closeMenus(unless) {
  for (const menu of document.querySelectorAll(".actions details[open]")) {
    if (!menu.contains(unless)) menu.open = false;
  }
}
addEventListener("click", (event) => closeMenus(event.target));
addEventListener("keydown", (event) => event.key === "Escape" && closeMenus(null));

keepUpToDate();
goOnSearching();
