// Replaces the figures in place, which keeps the reader's position on the page.
const PAUSE_MILLISECONDS = 3000;

async function refresh() {
  const status = document.getElementById("status");
  try {
    // A hidden tab costs the monitor nothing, and selected text stays put to be copied.
    if (!document.hidden && getSelection().isCollapsed) {
      const reply = await fetch(location.href);
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      document.querySelector("main").replaceChildren(...page.querySelector("main").childNodes);
      status.className = "live";
      status.textContent = `Updated ${new Date().toLocaleTimeString()}`;
    }
  } catch {
    status.className = "lost";
    status.textContent = "The monitor does not answer";
  }
  setTimeout(refresh, PAUSE_MILLISECONDS);
}

setTimeout(refresh, PAUSE_MILLISECONDS);
