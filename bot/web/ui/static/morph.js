// Make what is on screen match a newer copy while touching as little as possible,
// so that focus, selection, scroll position and typed text all stay.

// A log holds only its end, so it stands still for someone who has scrolled up to read it.
const logsBeingRead = new WeakSet();
const lastSizes = new WeakMap();

const logs = () => document.querySelectorAll("[data-follow]");
const sizeOf = (log) => `${log.clientWidth} ${log.clientHeight} ${log.scrollHeight}`;

// Turning a phone wraps the lines anew, which moves the end away too. That is not the reader's doing.
function noteWhetherRead(log) {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight <= 8;
  if (isAtEnd) logsBeingRead.delete(log);
  else if (lastSizes.get(log) === sizeOf(log)) logsBeingRead.add(log);
  log.classList.toggle("paused", logsBeingRead.has(log));
}

export function morph(shown, fresh) {
  const focused = document.activeElement;
  logs().forEach(noteWhetherRead);
  morphChildren(shown, fresh);
  if (!focused.isConnected) focusNear(focused);
  followLogs();
}

export function followLogs() {
  for (const log of logs()) {
    if (!logsBeingRead.has(log)) log.scrollTop = log.scrollHeight;
    lastSizes.set(log, sizeOf(log));
  }
}

addEventListener("resize", followLogs);
addEventListener("scroll", ({ target }) => target.matches?.("[data-follow]") && noteWhetherRead(target), true);

// A row that moves to another list is made anew, and a button goes once it has been used.
function focusNear(gone) {
  const row = gone.closest(".row");
  const successor = document.getElementById(gone.id) ?? document.getElementById(row?.id)?.querySelector("a");
  successor?.focus({ preventScroll: true });
}

const keyOf = (node) => (node.nodeType === Node.ELEMENT_NODE && node.getAttribute("id")) || node.nodeName;

function morphChildren(shown, fresh) {
  const unused = new Map();
  for (const node of shown.childNodes) {
    if (!unused.has(keyOf(node))) unused.set(keyOf(node), []);
    unused.get(keyOf(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [unused.get(keyOf(node))?.shift(), node]);
  for (const node of [...unused.values()].flat()) node.remove();

  // Moving an element would blur it, so only the text between elements gives way.
  let next = shown.firstChild;
  for (const [old, node] of pairs) {
    if (old?.nodeType === Node.ELEMENT_NODE) {
      while (next !== old && next.nodeType === Node.TEXT_NODE) next = next.nextSibling;
    }
    if (old && old === next) next = next.nextSibling;
    else shown.insertBefore(old ?? node, next);
    if (old) morphNode(old, node);
  }
}

function morphNode(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (!isSelected(shown)) shown.data = fresh.data;
    return;
  }
  if (shown.hasAttribute("data-keep") || logsBeingRead.has(shown)) return;
  if (shown.nodeName === "DETAILS") fresh.toggleAttribute("open", shown.open);
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  morphChildren(shown, fresh);
}

function isSelected(text) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(text, true);
}
