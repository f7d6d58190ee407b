"use strict";
// Searches ignore case and accents.
const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

// Each search box hides the children of its list that lack one of the words typed.
for (const box of document.querySelectorAll("input[data-filters]")) {
  box.parentElement.hidden = false;
  box.addEventListener("input", () => {
    const items = [...document.getElementById(box.dataset.filters).children];
    const words = fold(box.value).split(/\s+/).filter(Boolean);
    for (const item of items) {
      const text = fold(item.textContent);
      item.hidden = !words.every((word) => text.includes(word));
    }
    const found = items.filter((item) => !item.hidden).length;
    box.nextElementSibling.value = words.length ? `${found} of ${items.length}` : "";
  });
}
