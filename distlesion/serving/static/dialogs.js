// The two dialogs: a question before anything is discarded, and an enlarged picture.

import { $ } from "./dom.js";

export function agreed(question, action) {
  const dialog = $("question");
  $("asked").textContent = question;
  $("agree").textContent = action;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** Shows the original file if there is one that the browser can read, and otherwise the server's picture. */
export function enlarge(caption, picture, file) {
  const original = file && URL.createObjectURL(file);
  const image = Object.assign(new Image(), { src: original || picture, alt: caption, onclick: zoom });
  image.addEventListener("error", () => (image.src = picture), { once: true });
  $("shown").textContent = caption;
  $("frame").replaceChildren(image);
  $("frame").className = "";
  $("zoom").ariaPressed = "false";
  $("viewer").onclose = () => {
    image.remove();
    if (original) URL.revokeObjectURL(original);
  };
  $("viewer").showModal();
}

function zoom() {
  const frame = $("frame");
  $("zoom").ariaPressed = String(frame.classList.toggle("zoomed"));
  frame.scrollTo((frame.scrollWidth - frame.clientWidth) / 2, (frame.scrollHeight - frame.clientHeight) / 2);
}

$("zoom").onclick = zoom;
