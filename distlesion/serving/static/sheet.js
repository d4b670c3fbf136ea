// Draws an answer as a sheet, which looks the same on the page, in a saved file and on paper.

import { nameOf, smallPrint } from "./about.js";
import { enlarge } from "./dialogs.js";
import { element, percent, titled } from "./dom.js";
import { checks, referral } from "./referral.js";

const CLASSES = 8; // the rest are shown as their sum
const PRINTED_EFFECTS = 10; // more would not fit on the paper

/** A lesion's photos share one sheet. Each page of an OCT stack has its own. */
export function sheets(result, heading) {
  const { answers, lesion, files } = result;
  if (lesion) return [sheet(result, heading, lesion, answers, files)];
  return answers.map((answer) => sheet(result, heading, answer, [answer], []));
}

function sheet({ model, date }, heading, answer, parts, files) {
  const several = parts.length > 1, doubted = answer.doubts.length > 0;
  const figures = parts.map((part, index) => pictures(part, model, several && index + 1, files[index], doubted));
  const effects = answer.shap && effectsTable(answer, model);
  const findings = doubted
    ? element("details", "", element("summary", "", "Show the numbers, which are not reliable here"), checks(answer, model), shares(answer, model), effects)
    : element(
      "div", "findings",
      element("p", "likeliest", element("small", "", several ? `Most likely, from ${parts.length} photos` : "Most likely"), titled(model, answer.prediction)),
      shares(answer, model),
      element("p", "aside", "The percentages treat all classes as equally common."),
    );
  return element(
    "section", `sheet${parts.length > 4 ? " crowded" : ""}`,
    element("h2", "on-paper", heading),
    model.synthetic && element("p", "on-paper", "Synthetic data: this model learnt from generated pictures. Its answers mean nothing for real patients."),
    answer.page && element("h3", "", `Page ${answer.page}`),
    referral(answer, model, several ? parts : []),
    element(
      "div", "body",
      model.limits.images > 0 && element("div", "figures", ...figures, key(parts, model)),
      findings,
    ),
    !doubted && effects,
    element(
      "footer", "",
      used(answer, model, doubted),
      element("p", "", `Model ${nameOf(model)} · ${date.toLocaleString("en-GB", { dateStyle: "long", timeStyle: "short" })}`),
      smallPrint(model),
      element("p", "on-paper", "From distlesion, which is research software and not a medical device."),
    ),
  );
}

function pictures(part, model, number, file, doubted) {
  const name = number ? `${number}. ${part.file}` : part.file, guess = model.titles[part.prediction].name;
  const alone = part.doubts.length ? "Unfamiliar" : !doubted && `Alone: ${guess}, ${percent(part.probabilities[part.prediction])}`;
  return element(
    "div", "pair",
    figure(part.picture ?? part.overlay, name, file, number && alone),
    !doubted && part.heat_map && figure(part.heat_map, `Where it sees ${guess}`),
  );
}

function figure(source, caption, file, note) {
  const image = Object.assign(new Image(), { src: source, alt: caption, draggable: false });
  const opener = Object.assign(element("button", "picture", image), { title: "Enlarge", onclick: () => enlarge(caption, source, file) });
  return element("figure", "", opener, element("figcaption", "", element("span", "", caption), note && element("span", "alone", note)));
}

function key(parts, model) {
  const colours = Object.entries(model.legend).map(([name, colour]) => {
    const swatch = element("i");
    swatch.style.background = colour;
    return element("span", "", swatch, model.titles[name].name);
  });
  if (colours.length) return element("p", "legend aside", ...colours);
  if (!model.heat_maps || parts.some(({ doubts }) => doubts.length)) return null;
  const lacking = parts.some((part) => !part.heat_map) && "A photo has no heat map if no part of it speaks for its class. ";
  const heat = parts.some((part) => part.heat_map) && [
    element("i", "heat"), "Yellow is where the model looked most, which does not show that it is right. It did not see darkened parts.",
  ];
  return element("p", "key aside", lacking, ...(heat || []));
}

function bar(from, to, className) {
  const fill = element("i", className);
  Object.assign(fill.style, { left: percent(Math.min(from, to)), width: percent(Math.abs(to - from)) });
  return element("span", "bar", fill);
}

function shares({ probabilities }, model) {
  const ranked = Object.entries(probabilities).sort((a, b) => b[1] - a[1]).map(([code, share]) => [titled(model, code), share]);
  if (ranked.length > CLASSES) {
    const rest = ranked.splice(CLASSES - 1);
    ranked.push([element("span", "", `${rest.length} other classes together`), rest.reduce((sum, [, share]) => sum + share, 0)]);
  }
  const words = (share) => (share < 0.0005 ? "<0.1%" : share >= 0.9995 ? ">99.9%" : percent(share));
  return element("ol", "shares", ...ranked.map(([name, share]) => element("li", "", name, element("span", "", words(share)), bar(0, share))));
}

function effectsTable({ prediction, shap: { effects, base, rival, reference } }, model) {
  const name = (code) => model.titles[code].name;
  const amount = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
  const sum = effects.slice(PRINTED_EFFECTS).reduce((total, { shap }) => total + shap, 0);
  const widest = Math.max(...[base, sum, ...effects.map(({ shap }) => shap)].map(Math.abs), 1e-9);
  const row = (className, title, measured, usual, shap) => element(
    "tr", className, element("th", "", title), element("td", "", ...measured), element("td", "", usual),
    element("td", "", Math.abs(shap) < 0.005 ? "no effect" : `${Math.abs(shap).toFixed(2)} for ${name(shap > 0 ? prediction : rival)}`),
    element("td", "", bar(0.5, 0.5 + shap / widest / 2, shap < 0 ? "against" : "")),
  );
  const rows = effects.map(({ feature, unit, value, low, high, shap }, index) => {
    const outside = value !== null && low !== null && (value < low ? " low" : value > high ? " high" : "");
    return row(
      index < PRINTED_EFFECTS ? "" : "on-screen", name(feature),
      [value === null ? "missing" : `${amount(value)} ${unit}`, outside && element("strong", "", outside)],
      low !== null && `usual: ${amount(low)} to ${amount(high)}`, shap,
    );
  });
  if (effects.length > PRINTED_EFFECTS) rows.push(row("on-paper", "The other measurements", [], "", sum));
  return element(
    "div", "effects",
    element("h3", "", `Why ${name(prediction)} rather than ${name(rival)}`),
    element("table", "", element("tbody", "", ...rows, row("", "Before any measurement", [], "", base))),
    element("p", "aside", `The usual ranges are those of ${name(reference)}. The effects are SHAP values in log-odds. They show what the model relies on, not what causes a disease.`),
  );
}

/** The details that this answer was given for. Measurements are in the table of effects, if that is shown. */
function used({ inputs }, model, doubted) {
  if (!model.inputs.length || (!model.limits.images && !doubted)) return null;
  const given = model.inputs.filter(({ name }) => Object.hasOwn(inputs, name));
  const words = given.map(({ name, title, unit }) => `${title}: ${inputs[name]} ${unit}`.trim());
  return element("p", "used", words.join(" · ") || "No details of the patient were given");
}
