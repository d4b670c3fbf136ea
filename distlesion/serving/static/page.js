// The page is for one patient, with a card for each lesion or scan.

import { aboutModel, nameOf } from "./about.js";
import { Card } from "./card.js";
import { agreed } from "./dialogs.js";
import { $, show } from "./dom.js";
import { Fields } from "./fields.js";
import { print, save } from "./keeping.js";
import { connect, server } from "./server.js";

const WORDING = {
  photos: { card: "Lesion", hint: "These details are optional, and hold for every lesion here." },
  "OCT scans": { card: "Scan", hint: "The pitch is the size of a pixel, from the scanner's settings. It holds for every scan here." },
  measurements: { card: "Case", hint: "Leave out any that you lack." },
};
const shared = new Fields($("inputs"));
let cards = [], count = 0;

const answered = () => cards.filter(({ result }) => result).map(({ node }) => node);

function newCard() {
  const card = new Card(`${WORDING[server.model.takes].card} ${++count}`, shared, () => {
    cards = cards.filter(({ node }) => node.isConnected);
    $("all").hidden = answered().length < 2;
  });
  cards.push(card);
  $("answers").append(card.node);
  return card;
}

function add(photos) {
  show($("trouble"), "");
  const groups = server.model.combines && $("together").checked ? [photos] : photos.map((photo) => [photo]);
  const added = groups.filter(({ length }) => length).map((group) => [newCard(), group]);
  added[0]?.[0].node.scrollIntoView({ block: "start" });
  added.forEach(([card, group], index) => Object.assign(card, { reveal: index === 0 }).add(group));
}

function complain(text) {
  show($("trouble"), text);
  $("trouble").scrollIntoView({ block: "nearest" });
}

server.onmodel = () => {
  const { model } = server, inputs = model.inputs.filter(({ of }) => of !== "lesion");
  shared.offer(inputs);
  $("synthetic").hidden = !model.synthetic;
  $("drop").hidden = !model.limits.images;
  $("measure").hidden = model.limits.images > 0;
  $("grouping").hidden = !model.combines;
  $("which").textContent = `Model ${nameOf(model)}, for ${model.about.made_for}.`;
  $("invitation").textContent = `Choose ${model.takes}`;
  $("limits").textContent = `JPEG, PNG, TIFF, BMP or WebP, up to ${model.limits.megabytes} MB`;
  show($("hint"), inputs.length ? WORDING[model.takes].hint : "");
  $("about").replaceChildren(...aboutModel(model));
  document.querySelector("main").hidden = false;
  cards.forEach((card) => (card.offer(), card.draw()));
};

server.onlocked = () => {
  if (!$("gate").hidden) return;
  $("why").textContent = server.model ? "The server has a new token. Your answers are still here." : "This server needs its token.";
  $("gate").hidden = false;
  $("token").focus();
};

async function open() {
  try {
    await connect();
  } catch (error) {
    const remedy = server.model ? error.message : `${error.message} Reload this page to do so.`;
    return show($("trouble"), !error.locked ? remedy : server.token && "That token is wrong. Check it, and enter it again.");
  }
  $("gate").hidden = $("trouble").hidden = true;
  $("token").value = "";
  cards.filter(({ trouble }) => trouble).forEach((card) => card.ask());
}

$("gate").addEventListener("submit", (event) => {
  event.preventDefault();
  server.token = $("token").value.trim().replace(/[^!-~]/g, "?");
  open();
});
$("case").addEventListener("submit", (event) => event.preventDefault());
$("case").addEventListener("input", () => cards.forEach((card) => card.draw()));
$("inputs").addEventListener("change", () => cards.forEach((card) => card.ask()));
$("files").addEventListener("change", ({ target }) => {
  add([...target.files].map((source) => ({ source })));
  target.value = "";
});
$("measure").onclick = () => Object.assign(cards[0] ?? newCard(), { reveal: true }).ask();
$("print").onclick = () => print(answered());
$("save").onclick = () => save(answered(), $("patient").value.trim() || "Answers");
$("clear").onclick = async () => {
  const question = "Start a new patient? The answers here will be discarded, so save or print any that you need first.";
  if (cards.length && !(await agreed(question, "Discard"))) return;
  cards.forEach((card) => card.discard());
  count = 0;
  shared.newPatient();
  $("patient").value = "";
  $("together").checked = false;
};
addEventListener("beforeunload", (event) => {
  if (answered().length) event.preventDefault();
});

// A picture that is dragged within the page would arrive as a new file.
document.addEventListener("dragstart", (event) => event.preventDefault());
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    $("drop").classList.toggle("over", type === "dragover");
  });
}
document.addEventListener("drop", ({ dataTransfer }) => {
  if (!server.model || document.querySelector("dialog[open]")) return;
  if (!server.model.limits.images) return complain("This model takes no pictures. Type the measurements instead.");
  const photos = [...dataTransfer.items].filter(({ kind }) => kind === "file").map((item) => {
    const source = item.getAsFile(), folder = item.webkitGetAsEntry()?.isDirectory;
    return { source, folder, fault: folder && `${source.name} is a folder. Open it, and add the pictures inside.` };
  });
  if (photos.length) add(photos);
  else complain("That was a link or text, not a file. Save the picture on this device, and add the file.");
});
open();
