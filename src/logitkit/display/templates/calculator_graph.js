// Evaluates a model's export graph for one case. A test gives 1 or 0, and a missing value is NaN
// or, for text, null.

const OPERATIONS = {
  "+": ([a, b]) => a + b,
  "-": ([a, b]) => a - b,
  "*": ([a, b]) => a * b,
  "/": ([a, b]) => a / b,
  "<": ([a, b]) => Number(a < b),
  "<=": ([a, b]) => Number(a <= b),
  "=": ([a, b]) => Number(a === b),
  and: ([a, b]) => a && b,
  power: ([a, b]) => a ** b,
  abs: ([x]) => Math.abs(x),
  floor: ([x]) => Math.floor(x),
  sqrt: ([x]) => Math.sqrt(x),
  exp: ([x]) => Math.exp(x),
  log: ([x]) => Math.log(x),
  sin: ([x]) => Math.sin(x),
  cos: ([x]) => Math.cos(x),
  arcsin: ([x]) => Math.asin(x),
  arccos: ([x]) => Math.acos(x),
  arctan: ([x]) => Math.atan(x),
  is_nan: ([x]) => Number(Number.isNaN(x)),
  all_finite: (values) => Number(values.every(Number.isFinite)),
  max: (values) => Math.max(...values),
  sum: (values) => values.reduce((total, x) => total + x, 0),
  weighted: (values, weights) =>
    values.reduce((total, x, k) => (weights[k] ? total + weights[k] * x : total), 0),
  constant: (_, value) => Number(value),
  input: (_, place, inputs) => inputs[place],
  lookup([key], table) {
    if (key === null) return Number(table.ifMissing);
    const entry = table.entries.find(([known]) => known === key);
    return Number(entry ? entry[1] : table.otherwise);
  },
  choose(cases) {
    for (let k = 0; k + 1 < cases.length; k += 2) {
      if (cases[k]) return cases[k + 1];
    }
    return cases[cases.length - 1];
  },
};

// Returns each class's probability. They are all NaN for a case that the model cannot score.
function probabilities(program, inputs) {
  const values = [];
  for (const [operation, places, detail] of program.steps) {
    values.push(OPERATIONS[operation](places.map((place) => values[place]), detail, inputs));
  }
  return program.results.map((place) => values[place]);
}
