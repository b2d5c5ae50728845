// Sorts and searches the interactive tables of a page that has no server.
addEventListener("DOMContentLoaded", () => {
  for (const box of document.querySelectorAll(".table[data-first]")) {
    const body = box.querySelector("tbody"), heads = [...box.querySelectorAll("thead th")];
    const search = box.querySelector("input"), more = box.querySelector(".more");
    const rows = [...body.rows];
    const fold = (text) => text.normalize("NFKC").toLowerCase();
    const names = new Map(rows.map((row) => {
      const name = row.cells[0];
      return [row, fold(`${name.dataset.text ?? ""}\n${name.textContent}`)];
    }));
    let most = Number(box.dataset.first);

    function show() {
      const wanted = fold(search.value);
      const found = rows.filter((row) => names.get(row).includes(wanted));
      const shown = new Set(found.slice(0, most));
      for (const row of rows) row.classList.toggle("spare", !shown.has(row));
      const [some, all] = [shown.size, found.length].map((count) => count.toLocaleString("en"));
      box.querySelector("[role=status]").textContent = found.length ? `${some} of ${all}` : "None found";
      more.hidden = shown.size === found.length;
      more.textContent = `Show all ${all}`;
    }

    function sort(head, column) {
      const value = (row) => {
        const { number, text } = row.cells[column].dataset;
        return number ? Number(number) : text ?? (column ? null : row.cells[0].textContent);
      };
      const words = rows.some((row) => typeof value(row) === "string");
      const ascending = head.ariaSort ? head.ariaSort === "descending" : words;
      const compare = words ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
      rows.sort((one, other) => {
        const a = value(one), b = value(other);
        if (a === null || b === null) return (a === null) - (b === null);
        return ascending ? compare(a, b) : compare(b, a);
      });
      for (const each of heads) each.ariaSort = null;
      head.ariaSort = ascending ? "ascending" : "descending";
      body.replaceChildren();
      for (const row of rows) body.append(row);
      show();
    }

    heads.forEach((head, column) => {
      if (column && !rows.some((row) => row.cells[column].matches("[data-number], [data-text]"))) return;
      const button = Object.assign(document.createElement("button"), { className: "sort" });
      button.append(...head.childNodes);
      head.append(button);
      button.addEventListener("click", () => sort(head, column));
    });
    search.addEventListener("input", show);
    more.addEventListener("click", () => {
      const next = body.querySelector(".spare");
      most = Infinity;
      show();
      // The button is gone, and the keyboard goes on from the first new row.
      next.tabIndex = -1;
      next.focus();
    });
    box.querySelector(".controls").hidden = false;
    show();
  }
});
