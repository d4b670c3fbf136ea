// A model's inputs. Numbers are typed as text: the mouse wheel would change a number field.

import { element, show } from "./dom.js";

export class Fields {
  #fields = [];

  constructor(place) {
    this.place = place;
    place.addEventListener("input", ({ target }) => {
      const own = this.#fields.find(({ control }) => control === target);
      if (own.control.ariaInvalid) mark(own, faultOf(own));
    });
    place.addEventListener("change", ({ target }) => {
      const own = this.#fields.find(({ control }) => control === target);
      mark(own, faultOf(own));
    });
  }

  /** What was typed stays, if the model still has that input. */
  offer(inputs) {
    const typed = new Map(this.values);
    this.#fields = inputs.map((input) => field(input, typed.get(input.name)));
    this.place.replaceChildren(...this.#fields.map(({ label }) => label));
  }

  get values() {
    return this.#fields.map((own) => [own.input.name, valueOf(own)]);
  }

  /** Marks each field that cannot be used, and returns those. */
  check() {
    return this.#fields.filter((own) => mark(own, faultOf(own)));
  }

  /** Marks a field that the server has refused. */
  refuse(name, reason) {
    this.#fields.filter(({ input }) => input.name === name).forEach((own) => mark(own, reason));
  }

  newPatient() {
    for (const own of this.#fields.filter(({ input }) => input.of !== "scanner")) {
      own.control.value = "";
      mark(own, "");
    }
  }
}

function field(input, typed) {
  const { name, title, choices, unit, required } = input;
  const control = choices
    ? element("select", "", new Option("Not given", ""), ...choices.map((choice) => new Option(choice)))
    : Object.assign(element("input"), { inputMode: input.range ? "decimal" : "text", maxLength: 24 });
  Object.assign(control, { name, required, value: typed || (input.default ?? "") });
  const note = [unit, required && "required"].filter(Boolean).join(", ");
  const fault = Object.assign(element("strong", "fault"), { hidden: true, role: "alert" });
  const label = element("label", "", element("span", "", title, note && element("small", "", ` ${note}`)), control, fault);
  return { input, control, fault, label };
}

function valueOf({ input, control }) {
  // Some keyboards have only a decimal comma. 1,250 is ambiguous, so it stays and is refused.
  const text = control.value.trim();
  return input.choices || /^-?[1-9]\d{0,2},\d{3}$/.test(text) ? text : text.replace(",", ".");
}

function faultOf(own) {
  const { choices, required, range } = own.input, text = valueOf(own);
  if (choices || (!text && !required)) return "";
  const number = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text) ? Number(text) : NaN;
  const [low, high] = range ?? [-Infinity, Infinity];
  if (low <= number && number <= high) return "";
  const wanted = range ? `from ${low} to ${high}` : "such as 1.25";
  return `Give a number ${wanted}${required ? "" : ", or leave it empty"}.`;
}

function mark({ control, fault }, text) {
  control.ariaInvalid = text ? "true" : null;
  show(fault, text);
  return text;
}
