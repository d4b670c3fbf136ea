// A card holds one lesion's photos, or one OCT file, and their answer.
// Only a newer answer replaces an answer. Until one arrives, the card says that it is out of date and why.

import { agreed } from "./dialogs.js";
import { $, button, element, show } from "./dom.js";
import { Fields } from "./fields.js";
import { print, save } from "./keeping.js";
import { call, connect, server } from "./server.js";
import { sheets } from "./sheet.js";

const FORM_BYTES = 4096; // of a request, beside each file
let serial = 0;

export class Card {
  photos = []; // each has the `source` that the user gave, and then a copy in memory or a fault
  result = null;
  trouble = "";
  reveal = false; // whether the next outcome is scrolled into view
  #asking = null;
  #drawn = {};

  /** `shared` are the fields that hold for every card. `onchange` is called whenever this one changes. */
  constructor(title, shared, onchange) {
    Object.assign(this, { title, shared, onchange, fields: new Fields(element("div", "fields")) });
    this.parts = {
      add: button("Add a photo", () => this.#choose(), `Add a photo of ${title}`),
      print: button("Print", () => print([this.node]), `Print ${title}`),
      save: button("Save", () => save([this.node], this.heading), `Save ${title}`),
      status: Object.assign(element("p"), { role: "status" }),
      retry: button("Try again", () => this.ask()),
      files: element("ul", "files"),
      sheets: element("div", "sheets"),
    };
    const { add, status, retry, files } = this.parts;
    const remove = button("Remove", () => this.remove(this.photos), `Remove ${title}`);
    this.node = element(
      "article", "card",
      element("header", "", element("h2", "", title), element("div", "tools", add, this.parts.print, this.parts.save, remove)),
      element("div", "status", status, retry), files, this.parts.sheets, this.fields.place,
    );
    this.fields.place.addEventListener("input", () => this.draw());
    this.fields.place.addEventListener("change", () => this.ask());
    this.offer();
  }

  get heading() {
    return [$("patient").value.trim(), this.title].filter(Boolean).join(" · ");
  }

  get usable() {
    return this.photos.filter(({ fault }) => !fault);
  }

  get values() {
    return [...this.shared.values, ...this.fields.values];
  }

  get question() {
    return JSON.stringify([this.values, this.usable.map(({ id }) => id)]);
  }

  get current() {
    return this.result?.model === server.model && this.result.question === this.question;
  }

  offer() {
    this.fields.offer(server.model.inputs.filter(({ of }) => of === "lesion"));
  }

  /** Each has a `source`, and a `fault` if it is known to be no file. */
  add(photos) {
    this.photos.push(...photos.map((photo) => ({ ...photo, id: ++serial })));
    return this.ask();
  }

  async remove(photos) {
    const rest = this.photos.filter((photo) => !photos.includes(photo));
    const answered = this.result && (!rest.length || photos.some(({ fault }) => !fault));
    const question = rest.length ? `Remove ${photos[0].source.name} from ${this.title}? Its answer will change.` : `Remove ${this.title} and its answer?`;
    if (answered && !(await agreed(question, "Remove"))) return;
    this.photos = rest;
    if (!rest.length) return this.discard();
    if (answered && !this.usable.length) this.result = null;
    this.ask();
  }

  discard() {
    this.#asking?.abort();
    this.node.remove();
    this.onchange();
  }

  async ask() {
    this.#asking?.abort();
    const asking = (this.#asking = new AbortController());
    let wrong = null; // a field that must be mended first
    this.trouble = "";
    this.draw();
    try {
      const result = await this.#answer(asking.signal);
      if (asking.signal.aborted) return;
      this.result = result;
    } catch (error) {
      if (asking.signal.aborted) return;
      if (error.photo) {
        Object.assign(error.photo, { fault: error.message, file: null });
        return this.ask();
      }
      for (const fields of [this.shared, this.fields]) fields.refuse(error.field, error.message);
      this.trouble = error.message;
      wrong = error.control;
      if (error.locked) this.reveal = false; // the token's form is in view
    }
    this.#asking = null;
    this.draw();
    const typing = !this.trouble && this.result && !this.current;
    if (this.reveal && wrong) wrong.focus();
    else if (this.reveal && !typing) this.node.scrollIntoView({ block: "start" });
    this.reveal &&= !this.current;
  }

  async #answer(signal) {
    if (this.current || (this.photos.length && !this.usable.length)) return this.result;
    const photos = this.usable;
    for (const photo of photos) photo.file ??= await read(photo);
    await connect();
    const [wrong] = [...this.shared.check(), ...this.fields.check()];
    if (wrong) throw Object.assign(new Error(`${wrong.input.title}: ${wrong.fault.textContent}`), { control: wrong.control });
    const { model } = server, { question } = this, files = photos.map(({ file }) => file), body = new FormData();
    checkRoom(files, model.limits);
    this.values.forEach(([name, value]) => body.append(name, value));
    files.forEach((file) => body.append("images", file));
    const path = `api/predict?explain=true&per=${model.combines ? "lesion" : "image"}`;
    const { answers, lesion } = await call(path, { method: "POST", body, signal }).catch((error) => {
      throw Object.assign(error, { photo: photos[error.image] });
    });
    return { model, question, files, answers, lesion, date: new Date() };
  }

  draw() {
    const { parts, result, heading } = this, stale = result && !this.current, busy = Boolean(this.#asking);
    const why = result?.model === server.model ? "from before your last change" : "from the model that was served before";
    show(parts.status, busy ? "Working…" : [stale && `The answer below is ${why}.`, this.trouble].filter(Boolean).join(" "));
    parts.status.parentNode.classList.toggle("failed", !busy);
    parts.retry.hidden = busy || parts.status.hidden || (this.photos.length > 0 && !this.usable.length);
    parts.retry.textContent = this.trouble ? "Try again" : "Update";
    parts.add.hidden = !server.model.combines;
    parts.print.hidden = parts.save.hidden = !result;
    this.node.ariaBusy = String(busy);
    this.node.classList.toggle("answered", Boolean(result));
    // What has not changed is left alone, or a click that ends the typing in a field would lose its button.
    const listed = this.photos.filter(({ fault }) => fault || !result || this.photos.length > 1);
    const files = JSON.stringify([listed.map(({ id, fault }) => [id, fault]), Boolean(result)]);
    if (files !== this.#drawn.files) parts.files.replaceChildren(...listed.map((photo) => this.#line(photo)));
    if (result !== this.#drawn.result) parts.sheets.replaceChildren(...(result ? sheets(result, heading) : []));
    // The status line is neither printed nor saved, so the sheet's own heading says that it is out of date.
    const title = stale ? `${heading} (out of date: ${result.model === server.model ? "its details or photos" : "the model"} changed later)` : heading;
    parts.sheets.querySelectorAll("h2").forEach((node) => (node.textContent = title));
    this.#drawn = { files, result };
    this.onchange();
  }

  #line(photo) {
    const { source: { name }, fault, folder } = photo;
    const retry = () => {
      photo.fault = "";
      this.ask();
    };
    return element(
      "li", fault ? "failed" : "",
      Object.assign(element("p", "", fault || name), { role: fault ? "alert" : null }),
      fault && !folder && button("Try again", retry, `Try ${name} again`),
      this.photos.length > 1 && button("Remove", () => this.remove([photo]), `Remove ${name}`),
    );
  }

  #choose() {
    const chooser = Object.assign($("more"), { accept: $("files").accept, value: "" });
    chooser.onchange = () => this.add([...chooser.files].map((source) => ({ source })));
    chooser.click();
  }
}

/** A copy in memory, so that an answer can be updated after the camera's card is taken out. */
async function read(photo) {
  const { source } = photo, { megabytes } = server.model.limits;
  const refusal = (reason) => Object.assign(new Error(`${source.name} ${reason}`), { photo });
  if (source.size + FORM_BYTES > megabytes * 1e6) throw refusal(`is larger than ${megabytes} MB. Save a smaller copy, and add that.`);
  const bytes = await source.arrayBuffer().catch(() => {
    throw refusal("cannot be read. It may have been moved or changed, so add it again.");
  });
  return new File([bytes], source.name, { type: source.type });
}

function checkRoom(files, { images, megabytes }) {
  if (files.length > images) throw new Error(`One lesion may have ${images} photos at most. Remove some.`);
  if (files.reduce((sum, { size }) => sum + size + FORM_BYTES, 0) > megabytes * 1e6) {
    throw new Error(`Together these photos are larger than ${megabytes} MB. Remove one, or add smaller copies.`);
  }
}
