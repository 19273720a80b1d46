// Columns over time.

import { h } from "./dom.js";
import { time } from "./format.js";

const COLUMNS = 60;
const SAMPLE_SECONDS = 10;

/** The samples in 60 periods up to now, which cover the last hour, or less if there is less. */
export function periods(samples, now) {
  const age = now - (samples[0]?.start ?? now);
  const seconds = [SAMPLE_SECONDS, 30].find((each) => each * (COLUMNS - 1) >= age) ?? 60;
  const first = (Math.floor(now / seconds) - COLUMNS + 1) * seconds;
  const all = Array.from({ length: COLUMNS }, (_, at) => {
    return { start: first + at * seconds, seconds, scheduled: 0, waited: 0, longest: 0 };
  });
  for (const sample of samples) {
    const period = all[Math.floor((sample.start - first) / seconds)];
    if (!period) continue;
    period.scheduled += sample.scheduled;
    period.waited += sample.scheduled * sample.meanWaitSeconds;
    period.longest = Math.max(period.longest, sample.longestWaitSeconds);
  }
  return all;
}

/** Each series is [its class, value(period)], and the later ones are drawn in front. `when` names a period's start. */
export function chart(all, series, { format, describe, summary, when = time }) {
  const highest = Math.max(...series.flatMap(([, value]) => all.map(value)));
  const power = 10 ** Math.floor(Math.log10(highest || 1));
  const top = power * [1, 2, 4, 6, 10].find((factor) => factor * power >= highest);
  const column = (period, at) => {
    const place = { x: `${(100 * (at + 0.12)) / all.length}%`, width: `${76 / all.length}%` };
    const rect = (kind, part) => h("rect", { ...place, class: kind, y: `${100 - 100 * part}%`, height: `${100 * part}%` });
    const parts = series.map(([kind, value]) => rect(kind, value(period) / top));
    return h("g", h("title", `${when(period.start)}: ${describe(period)}`), rect("gap", 1), parts);
  };
  const lines = ["0%", "50%", "100%"].map((y) => h("line", { x1: 0, x2: "100%", y1: y, y2: y }));
  return h(
    "div.chart",
    h("div.scale", [top, top / 2, 0].map((value) => h("span", format(value)))),
    h("svg", { role: "img", "aria-label": summary }, lines, all.map(column)),
    h("div.times", [0, all.length / 2].map((at) => h("span", when(all[at].start, "short"))), h("span", "now")),
  );
}
