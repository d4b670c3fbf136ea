// Says which model answers: in full on the page, and briefly at the foot of each sheet.

import { element, percent, titled } from "./dom.js";

export const nameOf = ({ about }) => `${about.name} (${about.id})`;
const origin = ({ about }) => `It is made for ${about.made_for}, and learnt from ${about.learnt_from}.`;
const interval = ({ low, high }) => (low === null ? "" : `${percent(low, 0)} to ${percent(high, 0)}`);

export function aboutModel(model) {
  const { tested_on, scores, classes, limitations } = model.about;
  const row = (first, ...cells) => element("tr", "", element("th", "", first), ...cells.map((cell) => element("td", "", cell)));
  const table = (className, titles, rows) => element(
    "table", className, element("thead", "", element("tr", "", ...titles.map((title) => element("th", "", title)))), element("tbody", "", ...rows),
  );
  const record = (code) => {
    if (!Object.hasOwn(classes, code)) return row(titled(model, code), "unknown", "unknown");
    const [learnt, correct, tested] = ["learnt", "correct", "tested"].map((key) => classes[code][key].toLocaleString("en"));
    return row(titled(model, code), learnt, `${correct} of ${tested}`);
  };
  return [
    element("h2", "", "About this model"),
    element("p", "", `The model is ${nameOf(model)}. ${origin(model)}`, tested_on && ` It was tested on ${tested_on}.`),
    scores.length > 0 && table(
      "scores", ["In that test", "Share", "95% interval"],
      scores.map((score) => row(score.title, percent(score.value, 0), interval(score))),
    ),
    table("", ["Class", "Images learnt from", "Right in the test"], model.classes.map(record)),
    element("h3", "", "Its limits"),
    element("ul", "", ...limitations.map((text) => element("li", "", text))),
  ].filter(Boolean);
}

export function smallPrint(model) {
  const { tested_on, scores, limitations } = model.about;
  const results = scores.map((score) => `${score.title}: ${percent(score.value, 0)}.`).join(" ");
  return element(
    "div", "on-paper",
    element("p", "", origin(model), results && ` It was tested on ${tested_on}. ${results}`),
    element("p", "", limitations.join(" ")),
  );
}
