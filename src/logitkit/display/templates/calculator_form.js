// Reads the form whenever it changes, and shows the probabilities or the reason that there are none.

const MILLISECONDS_PER_DAY = 86400000;
// A number whose decimal mark is a point or a comma.
const NUMBER = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
// Text such as 1,500 is one and a half in some countries, and fifteen hundred in others.
const AMBIGUOUS = /^[+-]?[1-9]\d{0,2},\d{3}$/;
// A message names at most this many fields, and otherwise counts them.
const MOST_NAMED = 3;

const program = JSON.parse(document.getElementById("program").textContent);
const form = document.querySelector("form");
const message = document.getElementById("message");
const fields = [...form.querySelectorAll(".field")].map((element, place) => ({
  ...program.inputs[place],
  name: element.querySelector("label").textContent,
  control: document.getElementById(`field-${place}`),
  unknown: element.querySelector("[type=checkbox]"),
  problem: element.querySelector(".problem"),
}));

// Each reader returns a `value`, perhaps with `isOutside`; or an `error`; or `isEmpty`.
function read(field) {
  const { control, unknown, isText } = field;
  if (unknown?.checked || (control.options && control.value === "missing")) {
    return { value: isText ? null : NaN };
  }
  if (control.value.trim() === "") return { isEmpty: true };
  if (control.options) return readChoice(field);
  if (control.type === "date") return inSpan(field, control.valueAsNumber / MILLISECONDS_PER_DAY);
  return readNumber(field);
}

function readChoice({ control, levels, other }) {
  const [kind, number] = control.value.split(" ");
  if (kind === "other") return { value: other };
  return { value: kind === "level" ? levels[number] : Number(number) };
}

function readNumber(field) {
  const text = field.control.value.normalize("NFKC").trim().replace("−", "-");
  if (AMBIGUOUS.test(text)) {
    const decimal = text.replace(",", ".").replace(/\.?0+$/, "");
    return { error: `Write ${text.replace(",", "")} or ${decimal}, whichever you mean.` };
  }
  const value = NUMBER.test(text) ? Number(text.replace(",", ".")) : NaN;
  if (!Number.isFinite(value)) return { error: "Enter a number, such as 12 or 12.5." };
  return inSpan(field, value);
}

function inSpan({ span, control }, value) {
  // A date has no time of day, so the whole of the first day counts as within the range.
  const slack = control.type === "date" ? 1 - 1 / MILLISECONDS_PER_DAY : 0;
  return { value, isOutside: span !== null && (value < span[0] - slack || value > span[1]) };
}

// Rounding never turns a small chance into none, or a large one into certainty.
function percent(probability) {
  if (probability === 0 || probability === 1) return `${100 * probability}%`;
  if (probability < 0.0001) return "<0.01%";
  if (probability > 0.999) return ">99.9%";
  return `${(100 * probability).toFixed(probability < 0.01 ? 2 : 1)}%`;
}

function listed(some) {
  return some.length > MOST_NAMED ? `${some.length} values` : some.map((f) => f.name).join(", ");
}

function showField({ control, unknown, problem }, { error, isOutside }) {
  control.disabled = Boolean(unknown?.checked);
  control.setAttribute("aria-invalid", Boolean(error));
  problem.textContent = error ?? (isOutside ? "This is outside the range in the data." : "");
}

function showResults(results) {
  for (const outcome of document.querySelectorAll(".outcome")) {
    const probability = results?.[outcome.dataset.result];
    const number = outcome.querySelector("data");
    number.value = probability ?? "";
    number.textContent = results ? percent(probability) : "–";
    outcome.querySelector(".bar div").style.width = `${100 * (probability ?? 0)}%`;
  }
}

function assess(readings) {
  const having = (key) => fields.filter((_, place) => readings[place][key]);
  const [wrong, empty, outside] = ["error", "isEmpty", "isOutside"].map(having);
  if (wrong.length) return { text: `Please correct: ${listed(wrong)}.`, isWarning: true };
  if (empty.length) return { text: `Still to enter: ${listed(empty)}.` };
  const results = probabilities(program, readings.map((reading) => reading.value));
  if (results.some(Number.isNaN)) {
    const text = "The model has no estimate for these values: its data had nothing like them.";
    return { text, isWarning: true };
  }
  if (!outside.length) return { results, text: "" };
  const text = `Outside the range in the data: ${listed(outside)}. This result may be far off.`;
  return { results, text, isWarning: true };
}

function update() {
  const readings = fields.map(read);
  fields.forEach((field, place) => showField(field, readings[place]));
  const { results, text, isWarning } = assess(readings);
  showResults(results);
  message.textContent = text;
  message.className = isWarning ? "caution" : "";
}

form.addEventListener("input", update);
form.addEventListener("change", update);
form.addEventListener("submit", (event) => event.preventDefault());
// The fields still hold their old values while the reset event is handled.
form.addEventListener("reset", () => setTimeout(update));
window.addEventListener("pageshow", update);
update();
