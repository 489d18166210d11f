// What every page has: keyboard shortcuts, the theme, and filters that apply themselves.

let previousKey = "";

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = controlFor(`${previousKey} ${event.key}`) ?? controlFor(event.key);
  previousKey = control ? "" : event.key;
  if (control) {
    event.preventDefault();
    if (control.matches("input")) control.focus();
    else control.click();
  } else if (event.key === "j" || event.key === "k") {
    moveFocus(event.key === "j" ? 1 : -1);
  }
});

function controlFor(keys) {
  return document.querySelector(`[data-keys="${CSS.escape(keys)}"]`);
}

function moveFocus(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[Math.max(0, rows.indexOf(document.activeElement) + by)]?.focus();
}

document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? usual) === "dark" ? "light" : "dark";
  // Switching back to the system's theme means following the system again.
  const seconds = dataset.theme === usual ? 0 : 365 * 24 * 3600;
  document.cookie = `hotlap_theme=${dataset.theme}; path=/; max-age=${seconds}; samesite=lax`;
});

// The arrow keys change a closed list at each press, so the keyboard submits with the button.
let isPointing = false;
document.addEventListener("pointerdown", () => (isPointing = true));
document.addEventListener("keydown", () => (isPointing = false));
document.addEventListener("change", ({ target }) => {
  const isChosen = isPointing && target.matches(".filters :is(select, [type=checkbox])");
  if (isChosen || target.matches("[data-applies]")) target.form.submit();
});

// A branch that is typed but not yet shown must not leave the old one's Run buttons usable.
document.addEventListener("input", ({ target }) => {
  if (!target.matches("[data-applies]")) return;
  for (const button of document.querySelectorAll(".fields button")) {
    button.disabled = target.value !== target.defaultValue;
  }
});

// After Back, a browser puts in what was last typed, which is not what the page shows.
addEventListener("pageshow", () => {
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate" && !hasLeft) return;
  setTimeout(() => document.querySelectorAll("form.filters").forEach((form) => form.reset()));
});
let hasLeft = false;
addEventListener("pagehide", () => (hasLeft = true));

// The server never sees a link's fragment, but a redirect keeps that of the form's address.
const signIn = document.querySelector("form.sign-in");
if (signIn) signIn.action += location.hash;

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? aboutReplacing(event);
  if (question && !confirm(question)) event.preventDefault();
});

function aboutReplacing({ submitter, target }) {
  if (!submitter?.dataset.secrets) return "";
  const typed = (field) => target.elements[field].value.trim().toUpperCase();
  const environments = JSON.parse(submitter.dataset.environments);
  const isSet = JSON.parse(submitter.dataset.secrets).some(
    (name, index) => name === typed("name") && environments[index].toUpperCase() === typed("environment"),
  );
  return isSet ? `Replace ${typed("name")}? Its present value cannot be had back.` : "";
}

document.addEventListener("mouseover", ({ target }) => {
  if (target.matches("time")) target.title = new Date(target.dateTime).toLocaleString();
});
