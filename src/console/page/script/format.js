// Numbers and times as people read them. Times are in UTC, as they are in a new session.

const NONE = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });

/** @param {(value: number) => string} format @returns {(value?: number | null) => string} */
const optional = (format) => (value) => (value == null ? NONE : format(value));

export const count = optional(whole.format);
export const compact = optional(short.format);
export const decimal = optional(exact.format);
export const rate = optional((rows) => `${short.format(Math.round(rows * 10) / 10)}/s`);
export const percent = optional((share) => (share > 0 && share < 0.01 ? "<1%" : `${Math.floor(share * 100 + 1e-9)}%`));

export const bytes = optional((size) => {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});

/** @type {[number, string][]} */
const UNITS = [
  [86_400_000, "days"],
  [3_600_000, "h"],
  [60_000, "min"],
  [1000, "s"],
];

export const duration = optional((ms) => {
  const [size, unit] = UNITS.find(([size]) => Math.abs(ms) >= size) ?? [1, "ms"];
  const value = ms / size;
  return `${value < 10 ? Number(value.toFixed(1)) : count(value)} ${unit}`;
});

/** @param {string | null} json A timestamp. */
export const time = (json) => json?.slice(0, 19).replace("T", " ") ?? NONE;

/** @param {number} amount @param {string} noun */
export const some = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** Seconds since 1970, or NaN. @param {string} text A date or timestamp as psql shows it. */
export function seconds(text) {
  const [day, clock = "00:00:00", era] = text.split(" ");
  const zoned = /[+-]\d\d$/.test(clock) ? `${clock}:00` : /[+-]/.test(clock) ? clock : `${clock}Z`;
  // Date.parse would cut it to milliseconds.
  const fraction = clock.match(/\.\d+/)?.[0] ?? "";
  return era || clock === "BC"
    ? Number.NaN
    : Date.parse(`${day}T${zoned.replace(fraction, "")}`) / 1000 + Number(fraction);
}

/** @template T @param {T[]} rows @param {(row: T) => number} value */
export const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);
