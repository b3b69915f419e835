"use strict";

const all = (selector) => [...document.querySelectorAll(selector)];
const [search, unfold, found] = ["search", "unfold", "found"].map((id) => document.getElementById(id));
const nodes = all(".node");
const folds = all(".fold");

/** Shows the element, and opens each fold and node around it. */
function reveal(element) {
  element.hidden = false;
  for (let outer = element; (outer = outer.parentElement.closest("details")); ) {
    outer.hidden = false;
    outer.open = true;
  }
}

/** Keeps the nodes that have every word typed. With no word, the chain is as it was at first. */
function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const element of [...nodes, ...folds]) {
    element.hidden = words.length > 0;
    element.open = false;
  }
  const fits = (node) => {
    const text = `${node.id.replace(/^n/, "#")} ${node.dataset.words}`.toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const matches = words.length ? nodes.filter(fits) : [];
  matches.forEach(reveal);
  found.textContent = words.length ? `${matches.length} of ${nodes.length} nodes` : "";
  unfold.textContent = "Unfold all";
  unfold.hidden = words.length > 0 || !folds.length;
}

search.addEventListener("input", filter);

unfold.addEventListener("click", () => {
  const opening = unfold.textContent === "Unfold all";
  folds.forEach((fold) => (fold.open = opening));
  unfold.textContent = opening ? "Fold all" : "Unfold all";
});

for (const block of all("rect[data-node]")) {
  const node = document.getElementById(block.dataset.node);
  block.addEventListener("click", () => {
    reveal(node);
    node.open = true;
    node.scrollIntoView();
  });
  node.addEventListener("toggle", () => block.classList.toggle("chosen", node.open));
}

filter();
