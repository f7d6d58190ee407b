// Shows the tokens of the piece of text that the pointer or the arrow keys are on.
const text = document.getElementById("text");
const pieces = [...text.querySelectorAll("[title]")];
let chosen = null;

function choose(piece) {
  if (!piece) return;
  chosen?.classList.remove("chosen");
  chosen = piece;
  piece.classList.add("chosen");
  const labels = piece.title.trimEnd().split(/\n(?=(?:sub)?word \d+: )/);
  const label = (textContent) => Object.assign(document.createElement("code"), { textContent });
  document.getElementById("tokens").replaceChildren(...labels.map(label));
}

text.addEventListener("pointerover", (event) => choose(event.target.closest("[title]")));
text.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step || event.shiftKey || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const forward = chosen?.closest("div").dir === "rtl" ? -step : step;
  choose(pieces[chosen ? pieces.indexOf(chosen) + forward : 0]);
  chosen?.scrollIntoView({ block: "nearest" });
});
