// Puts a referral into words: the verdict, then each reason with its threshold.

import { element, percent } from "./dom.js";

/** `parts` are the answers for each photo, where `answer` combines several. */
export function referral(answer, model, parts) {
  const refers = answer.referral && answer.referral !== "no";
  const box = (kind, verdict, ...lines) => element(
    "div", `referral ${kind}`,
    element("h3", "", verdict), ...lines.filter(Boolean).map((line) => (line.nodeType ? line : element("p", "", line))),
  );
  const photos = (test) => {
    const numbers = parts.flatMap((part, index) => (test(part) ? [index + 1] : []));
    return numbers.length ? `photo${numbers.length > 1 ? "s" : ""} ${new Intl.ListFormat("en").format(numbers.map(String))}` : "";
  };
  if (answer.doubts.length) {
    const strange = photos(({ doubts }) => doubts.length);
    return box(
      "unreliable", "Refer: the model cannot judge this",
      ...answer.doubts.map((doubt) => model.doubts[doubt]),
      strange && `That holds for ${strange}. Remove any that is not of this lesion, or take it again.`,
    );
  }
  if (refers) {
    const suspected = answer.checks.some(({ classes }) => classes.includes(answer.prediction));
    return box(
      "refer", "Refer to a specialist", checks(answer, model),
      !suspected && `${model.titles[answer.prediction].name} is the most likely class. `
        + "But a small chance of a serious one is enough to refer, so that few are missed.",
    );
  }
  if (!answer.referral) {
    return box("", "No advice on referral", checks(answer, model), "This model has no threshold that was set to catch serious disease. Use your own judgement.");
  }
  const alone = photos((part) => part.referral !== "no");
  return box(
    "", "The model does not refer this", checks(answer, model),
    alone && element("p", "", element("strong", "", `But it would refer ${alone} alone.`)),
    "That rules nothing out. If you are concerned, refer.",
  );
}

export function checks(answer, model) {
  const lines = answer.checks.toSorted((a, b) => b.refers - a.refers).map(({ classes, probability, threshold, refers }) => {
    const [first, ...rest] = classes.toSorted((a, b) => answer.probabilities[b] - answer.probabilities[a]).map((code) => model.titles[code].name);
    const names = rest.length > 1 ? `${first} and ${rest.length} other classes together` : rest.length ? `${first} and ${rest[0]} together` : first;
    const [own, least] = [percent(probability), percent(threshold)];
    const place = probability >= threshold ? "which reaches" : own === least ? "just below" : "below";
    const likeliest = refers && probability < threshold ? ". The most likely class is referred even so" : "";
    return element(
      "li", refers ? "met" : "", element("span", "", `${names}: ${own}`), `, ${place} the threshold of ${least}${likeliest}.`,
      rest.length > 1 && element("p", "aside", `The others: ${rest.join("; ")}.`),
    );
  });
  return lines.length > 0 && element("ul", "checks", ...lines);
}
