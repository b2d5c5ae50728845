// Keeps the page up to date by changing only what differs, so that scroll, focus and selection stay.
const PAUSE = 3000, PATIENCE = 10000, TYPING = 200;
const root = document.documentElement;
let heardAt = Date.now(), failed = false, held = false, latest = 0, timer;

function showFreshness() {
  const lost = failed || Date.now() - heardAt > PATIENCE;
  root.classList.toggle("fresh", !lost && !held);
  root.classList.toggle("lost", lost);
  document.getElementById("lost").hidden = !lost;
  document.getElementById("held").hidden = !held;
  if (lost) document.title = "Stale · boltzflow monitor";
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

const inUse = (node) => isSelected(node) || node.contains(document.activeElement);
// Not `node.id`, which in a form is the field of that name.
const identity = (node) => `${node.nodeName} ${node.getAttribute?.("id")}`;

// With `asked`, the reader wants another view, and even what is in use makes way.
function patch(old, fresh, asked) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!asked && isSelected(old)) held = true;
    else old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (old.nodeName === "NOSCRIPT") return;

  const spare = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const at = spare.findIndex((each) => identity(each) === identity(child));
    if (at < 0) return child;
    const [match] = spare.splice(at, 1);
    patch(match, child, asked);
    return match;
  });
  // Old and new parts side by side would make no sense.
  if (!asked && spare.some((node) => node.textContent.trim() && inUse(node))) {
    held = true;
    return;
  }
  for (const node of spare) node.remove();
  // A node that moves loses its focus and selection, so the others move around it.
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next || (node.parentNode === old && inUse(node))) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

async function refresh(asked = false) {
  clearTimeout(timer);
  const turn = ++latest;
  // A hidden tab costs the monitor nothing, and is stale when it comes back.
  if (document.hidden) return;
  let page;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    page = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    // Said below, like a proxy's error page.
  }
  if (turn !== latest) return;
  failed = !page?.getElementById("state");
  if (!failed) {
    [heardAt, held, document.title] = [Date.now(), false, page.title];
    patch(document.getElementById("state"), page.getElementById("state"), true);
    patch(document.getElementById("main"), page.getElementById("main"), asked);
  }
  showFreshness();
  timer = setTimeout(refresh, PAUSE);
}

function show(query, change) {
  history[change](null, "", query);
  refresh(true);
}

function find(form) {
  show(`?${new URLSearchParams(new FormData(form))}`, "replaceState");
}

addEventListener("click", (event) => {
  const link = event.target.closest("nav a, a.sort");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  show(link.search || "?", "pushState");
});
addEventListener("input", ({ target }) => {
  if (target.name !== "find") return;
  clearTimeout(timer);
  latest++;
  timer = setTimeout(find, TYPING, target.form);
});
addEventListener("submit", (event) => {
  if (!event.target.elements.find) return;
  event.preventDefault();
  find(event.target);
});
addEventListener("popstate", () => {
  const box = document.querySelector("#find [name=find]");
  if (box) box.value = new URLSearchParams(location.search).get("find") ?? "";
  refresh(true);
});
addEventListener("DOMContentLoaded", () => {
  document.addEventListener("visibilitychange", () => {
    showFreshness();
    refresh();
  });
  showFreshness();
  setInterval(showFreshness, 1000);
  timer = setTimeout(refresh, PAUSE);
});
