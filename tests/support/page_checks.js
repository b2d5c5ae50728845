// The browser's half of page_checks.py. A check returns its faults.
const CONTROLS = "a[href], button, input:not([type=hidden]), select, textarea, summary, [onclick]";
const all = (selector) => [...document.querySelectorAll(selector)];
const style = (element) => getComputedStyle(element);
const ancestry = (element) => (element ? [element, ...ancestry(element.parentElement)] : []);
const say = (node) => `<${(node.tagName ?? node.parentElement.tagName).toLowerCase()}> ` +
  JSON.stringify(node.textContent.trim().slice(0, 50));
const shown = (element) => element.checkVisibility({ visibilityProperty: true, opacityProperty: true });

// Text for the eye: not what only a screen reader gets.
function texts() {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
  while (walker.nextNode()) {
    const node = walker.currentNode, parent = node.parentElement;
    const folded = parent.matches("details") && getComputedStyle(parent, "::details-content").contentVisibility === "hidden";
    if (node.data.trim() && shown(parent) && !folded && !parent.closest(".unseen, .skip")) found.push(node);
  }
  return found;
}

function withDetailsOpen(look) {
  const closed = all("details:not([open])");
  for (const details of closed) details.open = true;
  const result = look();
  for (const details of closed) details.open = false;
  return result;
}

function boxesOf(node) {
  const range = document.createRange();
  range.selectNodeContents(node);
  return [...range.getClientRects()].filter((box) => box.width > 1);
}

function layoutFaults() {
  const faults = [], root = document.documentElement, boxes = [];
  for (const element of all("body *:not(svg *, .unseen, .skip, input, select)")) {
    if (!shown(element)) continue;
    const { overflowX, overflowY } = style(element);
    if ((overflowX !== "visible" && element.scrollWidth > element.clientWidth + 1) ||
        (overflowY !== "visible" && element.scrollHeight > element.clientHeight + 1)) {
      faults.push(`clipped: ${say(element)}`);
    }
  }
  for (const node of texts()) {
    const frame = node.parentElement.closest("td, th, .tile, .notice, section")?.getBoundingClientRect();
    for (const box of boxesOf(node)) {
      if (box.left + scrollX < -1 || box.right + scrollX > root.clientWidth + 1) faults.push(`off the page: ${say(node)}`);
      else if (frame && box.right > frame.right + 1) faults.push(`out of its box: ${say(node)}`);
      // The letters fill about the middle half of their line's box.
      boxes.push({ node, left: box.left, right: box.right, top: box.top + box.height / 4, bottom: box.bottom - box.height / 4 });
    }
  }
  boxes.sort((a, b) => a.top - b.top);
  boxes.forEach((a, place) => {
    for (let next = place + 1, b; (b = boxes[next]) && b.top < a.bottom; next++) {
      if (a.node !== b.node && Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1) {
        faults.push(`overlap: ${say(a.node)} and ${say(b.node)}`);
      }
    }
  });
  if (root.scrollWidth > root.clientWidth) faults.push(`the page is ${root.scrollWidth} px wide`);
  return faults;
}

function contrastFaults() {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true }), known = new Map();
  function luminance(layers) {
    const key = layers.join();
    if (!known.has(key)) {
      for (canvas.fillStyle of ["#fff", ...layers]) canvas.fillRect(0, 0, 1, 1);
      const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
        .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
      known.set(key, 0.2126 * r + 0.7152 * g + 0.0722 * b);
    }
    return known.get(key);
  }
  return texts().flatMap((node) => {
    const styles = ancestry(node.parentElement).map(style), { color, fontSize, fontWeight } = styles[0];
    const ground = styles.map((each) => each.backgroundColor).reverse();
    const opacity = styles.reduce((product, each) => product * each.opacity, 100);
    const ink = `color-mix(in srgb, ${color} ${opacity}%, transparent)`;
    const [dark, light] = [luminance(ground), luminance([...ground, ink])].sort((a, b) => a - b);
    const ratio = (light + 0.05) / (dark + 0.05);
    const large = parseFloat(fontSize) >= (fontWeight >= 700 ? 18.66 : 24);
    return ratio < (large ? 3 : 4.5) ? [`contrast of ${ratio.toFixed(2)}: ${say(node)}`] : [];
  });
}

const checks = {
  layout: () => withDetailsOpen(layoutFaults),
  contrast: () => withDetailsOpen(contrastFaults),

  rememberText() {
    const controls = ".controls, .screen-only, nav, form, button, thead";
    window.onScreen = withDetailsOpen(texts).filter((node) => !node.parentElement.closest(controls));
  },
  print() {
    const printed = new Set(texts());
    const paler = (element) => shown(element) && !element.textContent.trim() && style(element).printColorAdjust !== "exact" &&
      (style(element).backgroundColor !== "rgba(0, 0, 0, 0)" || style(element).backgroundImage !== "none");
    return [
      ...onScreen.filter((node) => node.isConnected && !printed.has(node)).map((node) => `not printed: ${say(node)}`),
      ...all("tbody tr:not([hidden])").filter((row) => !shown(row)).map((row) => `not printed: ${say(row)}`),
      ...all("input, select, button:not(.sort)").filter(shown).map((each) => `control printed: ${say(each)}`),
      ...all("body *").filter(paler).map((each) => `colour not printed: ${say(each)}`),
    ];
  },

  // Returns how many presses of Tab should reach all controls.
  watchFocus() {
    const watch = (window.focusWatch = { seen: new Map(), stop: new AbortController(), scroll: scrollY });
    watch.closed = all("details:not([open])");
    for (const details of watch.closed) details.open = true;
    addEventListener("focusin", ({ target }) => {
      const { outlineStyle, outlineWidth } = style(target), box = target.getBoundingClientRect();
      watch.seen.set(target, outlineStyle !== "none" && parseFloat(outlineWidth) > 0 && box.width > 2 && box.height > 2);
    }, { signal: watch.stop.signal });
    document.body.tabIndex = -1;
    document.body.focus();
    document.body.removeAttribute("tabindex");
    return all(`${CONTROLS}, [tabindex="0"]`).filter(shown).length;
  },
  keyboard() {
    const { seen, stop, closed, scroll } = focusWatch;
    const faults = all(CONTROLS).filter((each) => shown(each) && !each.disabled && !seen.get(each))
      .map((each) => `${seen.has(each) ? "focus not shown" : "not reached"}: ${say(each)}`);
    stop.abort();
    document.activeElement.blur();
    for (const details of closed) details.open = false;
    scrollTo(0, scroll);
    return faults;
  },
};
