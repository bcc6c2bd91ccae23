// Labelling, and overriding a verdict. This is one module with browser.js, whose functions it uses.

// A button for each choice or, where any number will do, a box for it.
function choosing({ choices, chosen }, pick) {
  if (choices.length) {
    return choices.map((word) => h("button", { "aria-pressed": `${word === chosen}`, onclick: () => pick(word) }, word));
  }
  const box = h("input", { type: "number", step: "any", "aria-label": "Score", value: chosen ?? "",
    onkeydown: ({ key }) => key === "Enter" && pick(box.value) });
  return [box, h("button", { onclick: () => pick(box.value) }, "Save")];
}

function overriding(side, override) {
  return h("div", { class: "eb-choices" }, h("span", {}, "Override the verdict:"),
    choosing(side, (word) => override(side.place, word)),
    side.chosen !== null && h("button", { onclick: () => override(side.place, null) }, "Undo"));
}

// A number is its own key, and a word's key is its place.
const keyOf = (word, place) => (/^\d+$/.test(word) ? word : `${place + 1}`);

function cardKey(event, card, send) {
  if (event.target.tagName === "INPUT" || event.repeat) return;
  const word = card.choices?.find((one, place) => keyOf(one, place) === event.key);
  if (word !== undefined) send({ at: card.at, label: word });
  else if (event.key === "ArrowLeft" && card.at > 0) send({ go: card.at - 1 });
  else if (event.key === "ArrowRight" && card.chosen) send({ go: card.at + 1 });
}

function drawCard(card, send, notice) {
  const button = (words, message) => h("button", { onclick: () => send(message) }, words);
  const title = card.blocks ? `Reply ${count(card.at + 1)} of ${count(card.size)}` : `All ${count(card.size)} are labelled`;
  const keys = (card.choices ?? []).map((word, place) => keyOf(word, place) !== word && `${place + 1} ${word}`);
  // The second click of a double click would land on the next reply.
  const once = (event) => event.detail > 1 && event.stopPropagation();
  const choices = card.blocks && h("div", { class: "eb-choices" }, h("span", {}, h("b", {}, card.question)),
    choosing(card, (word) => send({ at: card.at, label: word })));
  if (choices) choices.addEventListener("click", once, true);
  return [
    h("div", { class: "eb-bar" }, h("b", {}, title), h("progress", { value: card.done, max: card.size }),
      h("small", {}, "Drawn at random. Verdicts and models are hidden.")),
    choices,
    card.blocks?.map((one) => block(one, "")),
    !card.blocks && h("p", {}, "The runs now have the labels. Show them again to see the corrected estimate."),
    h("div", { class: "eb-foot" },
      h("span", {}, card.at > 0 && button("Back", { go: card.at - 1 }), card.chosen && button("Next", { go: card.at + 1 }),
        card.more > 0 && button(`Label ${count(card.more)} more`, { go: card.at + card.more })),
      notice, h("span", {}, button("Show the verdicts", { leave: true }))),
    h("div", { class: "eb-keys" }, [...keys, "← → back and next", card.kept].filter(Boolean).join(" · ")),
  ].flat().filter(Boolean);
}
