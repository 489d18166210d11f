// A job's log: fetches lines as they are wanted, follows a running step, and finds text.

const log = document.querySelector(".log");
const finder = log.querySelector("form");
const hits = document.getElementById("hits");
const RUNNING = ".step[open]:has(> summary .running) .lines";
const MOST_LINES = 5000; // of a running step; then its older lines become a gap again

// Requests change the same rows, so they take turns.
let turn = Promise.resolve();
function inTurn(task) {
  turn = turn.then(task).catch((error) => console.warn(error));
}

async function fetchPart(path, query) {
  const response = await fetch(`${log.dataset.address}/${path}?${new URLSearchParams(query)}`);
  if (!response.ok) throw new Error(`${path}: ${response.status}`);
  const template = document.createElement("template");
  template.innerHTML = await response.text();
  return [template.content, response.headers];
}

function fetchRows(lines, query) {
  return fetchPart(`steps/${lines.dataset.step}`, query);
}

async function load(lines, query = {}) {
  const [rows, headers] = await fetchRows(lines, query);
  lines.replaceChildren(rows);
  lines.dataset.end = headers.get("Hotlap-End");
}

async function fill(gap, focus) {
  if (!gap.isConnected) return;
  const { start, stop } = gap.dataset;
  const [rows] = await fetchRows(gap.closest(".lines"), { start, stop, focus });
  const [below, hadFocus] = [gap.nextElementSibling, gap.contains(document.activeElement)];
  const top = below?.getBoundingClientRect().top;
  const source = rows.querySelector("[data-continues]") ?? rows;
  const next = [...source.children].find((row) => row.matches(".gap"))?.children[focus === stop ? 2 : 0];
  gap.replaceWith(...source.children);
  if (below && focus === stop) scrollBy(0, below.getBoundingClientRect().top - top);
  if (hadFocus) next?.focus({ preventScroll: true });
}

async function extend(lines) {
  if (!lines.dataset.end || (isAtEnd(lines) && lines.querySelectorAll(".line").length > MOST_LINES)) {
    await load(lines);
  } else {
    const [rows, headers] = await fetchRows(lines, { start: lines.dataset.end });
    const rest = rows.querySelector("[data-continues]");
    if (rest) document.getElementById(rest.dataset.continues).parentNode.append(...rest.children);
    rest?.remove();
    lines.append(rows);
    lines.dataset.end = headers.get("Hotlap-End");
  }
}

function isAtEnd(element) {
  const { bottom } = element.getBoundingClientRect();
  return bottom > 0 && bottom <= innerHeight;
}

function lastOpenStep() {
  return [...log.querySelectorAll(".step[open] > .lines")].at(-1);
}

// Whoever sees the end of a running job's log is taken to its new end, even if the steps in
// between began and ended since the last look.
let isFollowing = false;

function notePlace() {
  const isRunning = document.querySelector("h1 .running, h1 .queued");
  isFollowing ||= Boolean(isRunning) && isAtEnd(lastOpenStep() ?? log);
}

function follow() {
  catchUp();
  inTurn(() => {
    if (isFollowing && lastOpenStep()) showEnd(lastOpenStep());
    isFollowing = false;
  });
}

function showEnd(lines) {
  scrollBy(0, Math.max(0, lines.getBoundingClientRect().bottom - innerHeight + 24));
}

function isBehind(lines) {
  return lines.parentNode.open && Number(lines.dataset.end ?? 0) < lines.parentNode.dataset.end;
}

function catchUp() {
  for (const lines of log.querySelectorAll(".lines")) {
    if (isBehind(lines)) inTurn(() => isBehind(lines) && extend(lines));
  }
}

async function reveal() {
  const [id, step, number] = location.hash.match(/S(\d+)(?:L(\d+))?$/) ?? [];
  const lines = log.querySelector(`.lines[data-step="${step}"]`);
  if (!lines) return;
  if (number && !document.getElementById(id)) await load(lines, { focus: number });
  const target = document.getElementById(id);
  if (!target) return;
  for (let fold = target; (fold = fold.closest("details")); fold = fold.parentNode) fold.open = true;
  chooseLine(target);
  target.scrollIntoView({ block: number ? "center" : "start" });
}

async function search(skip = 0) {
  const q = finder.elements.q.value;
  hits.replaceChildren(q ? (await fetchPart("search", { q, skip }))[0] : "");
  hits.dataset.text = q;
  stepThroughHits(1);
}

function stepThroughHits(by) {
  const links = [...hits.querySelectorAll("a")];
  const current = links.findIndex((link) => link.hasAttribute("aria-current"));
  const more = hits.querySelector("button");
  if (more && current + by === links.length) more.click();
  else links.at((current + by) % links.length)?.click();
}

finder.addEventListener("submit", (event) => {
  event.preventDefault();
  const isSame = hits.dataset.text === finder.elements.q.value && hits.querySelector("a");
  inTurn(() => (isSame ? stepThroughHits(1) : search()));
});
finder.addEventListener("input", ({ target }) => target.value || inTurn(search));

document.addEventListener("keydown", ({ key, target, ctrlKey, metaKey }) => {
  if (key.toLowerCase() !== "n" || ctrlKey || metaKey || target.matches("input")) return;
  stepThroughHits(key === "n" ? 1 : -1);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#S']");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.hash);
  if (hits.contains(link)) chooseHit(link);
  if (link.matches(".n")) chooseLine(link.parentNode);
  else inTurn(reveal);
});

log.addEventListener("click", ({ target }) => {
  if (target.matches(".gap button")) inTurn(() => fill(target.parentNode, target.value));
  if (target.matches("#hits button")) inTurn(() => search(target.value));
});

function chooseHit(link) {
  hits.querySelector("[aria-current]")?.removeAttribute("aria-current");
  link.setAttribute("aria-current", "true");
  link.scrollIntoView({ block: "nearest" });
}

function chooseLine(line) {
  log.querySelector(".chosen")?.classList.remove("chosen");
  line.classList.add("chosen");
}

log.addEventListener(
  "toggle",
  ({ target }) => {
    const gap = target.querySelector(":scope > summary + .gap:last-child");
    if (target.open && gap) inTurn(() => fill(gap, gap.dataset.start));
    catchUp();
  },
  { capture: true },
);
document.querySelector("main").addEventListener("refreshing", notePlace);
document.querySelector("main").addEventListener("refreshed", follow);
addEventListener("hashchange", () => inTurn(reveal));

const running = log.querySelector(RUNNING);
if (location.hash) inTurn(reveal);
else if (running) showEnd(running);
