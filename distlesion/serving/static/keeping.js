// Prints sheets, or saves them as one HTML file that holds their pictures and needs no server.

import { element } from "./dom.js";

export function print(cards) {
  const others = [...document.querySelectorAll(".card")].filter((card) => !cards.includes(card));
  others.forEach((card) => card.classList.add("unprinted"));
  addEventListener("afterprint", () => others.forEach((card) => card.classList.remove("unprinted")), { once: true });
  window.print();
}

export function save(cards, name) {
  const style = [...document.styleSheets].find(({ href }) => href?.endsWith("/sheet.css"));
  const title = `${name} ${new Date().toLocaleDateString("sv")}`; // Swedish writes dates as ISO does
  const html = [
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
    element("title", "", title).outerHTML,
    `<style>${[...style.cssRules].map(({ cssText }) => cssText).join("\n")}</style><body class="saved">`,
    ...cards.flatMap((card) => [...card.querySelectorAll(".sheet")]).map(({ outerHTML }) => outerHTML),
  ];
  const href = URL.createObjectURL(new Blob([html.join("\n")], { type: "text/html" }));
  Object.assign(element("a"), { href, download: `${title}.html` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
