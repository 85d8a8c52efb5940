// Corrections to the behaviour of mne.Report's page.

const viewport = { name: "viewport", content: "width=device-width, initial-scale=1" };
document.head.append(Object.assign(document.createElement("meta"), viewport));

// The tag filter hides sections when its animation ends, even if they were shown again meanwhile.
jQuery.fx.off = true;

// A click on a tag would collapse its section, and move it away from a second click.
addEventListener("click", (event) => {
  if (event.target.closest(".accordion-button .badge")) event.stopPropagation();
}, { capture: true });

// A contents entry opens its section. MNE's handler also fails on identifiers that are not CSS.
document.addEventListener("click", (event) => {
  const href = event.target.closest("#toc-navbar a")?.getAttribute("href");
  const section = href && document.getElementById(href.slice(1));
  if (!section) return;
  event.preventDefault();
  event.stopPropagation();
  const button = section.querySelector(".accordion-button");
  if (button.classList.contains("collapsed")) button.click();
  section.scrollIntoView({ behavior: "instant" });
}, { capture: true });

function fitTable(container) {
  const isTooWide = () => container.scrollWidth > container.clientWidth;
  container.classList.remove("wrapped", "stacked");
  container.classList.toggle("wrapped", isTooWide());
  if (!isTooWide()) return;
  const { tHead, tBodies } = container.querySelector("table");
  for (const cell of tBodies[0].querySelectorAll("td")) {
    cell.dataset.heading = tHead.rows[0].cells[cell.cellIndex].textContent;
  }
  container.classList.add("stacked");
}

document.addEventListener("DOMContentLoaded", () => {
  const observer = new ResizeObserver((entries) => {
    requestAnimationFrame(() => entries.forEach(({ target }) => fitTable(target)));
  });
  for (const container of document.querySelectorAll(".table-responsive:has(thead)")) {
    observer.observe(container);
  }
});
