// Keep the page up to date, and let its forms work without leaving it. Every page also works without this.
import { followLogs, morph } from "./morph.js";

const RECONNECT_MS = 1000;
const TOAST_MS = 6000;
const REACTION_MS = 1000;
// The service checks in every 5 s, which is an event, so a longer silence is a dead connection.
const SILENCE_MS = 20000;
const main = document.querySelector("main");
const localTime = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23", timeZoneName: "short",
});
let stream, reconnectTimer, toastTimer, endRest, aim;
const underWay = new Set();
let isOutdated = false;
let isRefreshing = false;

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = localTime.format(new Date(time.dateTime));
}

function showConnection(state) {
  const shown = document.getElementById("connection");
  if (shown.textContent === state) return;
  shown.textContent = state;
  shown.className = state.toLowerCase();
}

function toast(message, isProblem) {
  const shown = document.getElementById("toast");
  shown.textContent = message;
  shown.classList.toggle("problem", isProblem);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => shown.replaceChildren(), TOAST_MS);
}

function rememberAim() {
  const form = main.querySelector("[data-action]:hover");
  if (form && !hasJustSlidUnderPointer(form)) aim = { form, box: form.getBoundingClientRect(), at: performance.now() };
}

// An update can slide another task's button under a pointer that is about to click, or to click twice.
function hasJustSlidUnderPointer(form) {
  if (!aim || aim.form === form || performance.now() - aim.at > REACTION_MS) return false;
  const box = form.getBoundingClientRect();
  return box.top < aim.box.bottom && box.bottom > aim.box.top && box.left < aim.box.right && box.right > aim.box.left;
}

async function load() {
  const url = location.href;
  const answer = await fetch(url, { signal: AbortSignal.timeout(SILENCE_MS) });
  if (answer.status === 401 || answer.status === 404) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (url !== location.href) return;
  showLocalTimes(fresh);
  rememberAim();
  morph(main, fresh.querySelector("main"));
  if (stream?.readyState === EventSource.OPEN) showConnection("Live");
}

// One load at a time, with a rest that grows with its cost, so that an open page cannot keep the service busy.
async function refresh() {
  isOutdated = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isOutdated) {
    isOutdated = false;
    const began = performance.now();
    await load().catch(() => showConnection("Reconnecting"));
    await new Promise((resolve) => setTimeout((endRest = resolve), Math.min(4 * (performance.now() - began), 5000)));
  }
  isRefreshing = false;
}

function refreshAtOnce() {
  refresh();
  endRest?.();
}

// A hidden tab lets go of its stream, since a browser has only six connections to a host.
function connect() {
  stream?.close();
  clearTimeout(reconnectTimer);
  if (document.hidden) return;
  const reconnectIn = (wait) => {
    clearTimeout(reconnectTimer);
    reconnectTimer = setTimeout(connect, wait);
  };
  stream = new EventSource("/ui/events");
  reconnectIn(SILENCE_MS);
  stream.onmessage = () => {
    reconnectIn(SILENCE_MS);
    refresh();
  };
  // The browser's own retry gives up for good at a proxy's 502. Loading tells whether the sign-in has ended.
  stream.onerror = () => {
    stream.close();
    showConnection("Reconnecting");
    reconnectIn(RECONNECT_MS);
    refresh();
  };
}

async function act(form) {
  if (underWay.has(form)) return;
  const label = form.querySelector("button").getAttribute("aria-label");
  const question = form.dataset.confirm ?? (hasJustSlidUnderPointer(form) && `${label}?`);
  if (question && !confirm(question)) return;
  underWay.add(form);
  try {
    const body = new URLSearchParams(new FormData(form));
    const answer = await fetch(form.action, { method: "POST", body, headers: { Accept: "application/json" } });
    toast((await answer.json()).message, !answer.ok);
  } catch {
    toast("The service did not answer, so that may not have been done.", true);
  }
  underWay.delete(form);
  refreshAtOnce();
}

function applyFilters(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
  history.replaceState(null, "", form.action + (query && `?${query}`));
  refreshAtOnce();
}

// The second half of a double click must not press again, nor press the button that has taken the first one's place.
main.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});
main.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-action], #filters")) return;
  event.preventDefault();
  (event.target.hasAttribute("data-action") ? act : applyFilters)(event.target);
});
document.getElementById("filters")?.addEventListener("input", (event) => applyFilters(event.currentTarget));
document.getElementById("refresh")?.addEventListener("click", (event) => {
  event.preventDefault();
  refreshAtOnce();
});
document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || !search || event.target === search) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", connect);

showLocalTimes(document);
followLogs();
connect();
