// Where a search spent its time.

import { bar, h } from "../dom.js";
import { counted, digits, duration } from "../format.js";
import { currentToken } from "../sign-in.js";
import { curlCommand } from "./request.js";

/** @import { Child } from "../dom.js" */

/**
 * @param {SearchDebug} debug
 * @param {import("./request.js").ApiRequest} request
 */
export function timingPanel({ totalMs, phases, shards, terms, restarts, effort = 1 }, request) {
  const phaseRows = phases
    .toSorted((a, b) => a.startMs - b.startMs)
    .map(({ name, ms, startMs }) => timeRow(name, bar(ms, totalMs, { start: startMs, tone: name }), ms));
  const slowest = Math.max(...shards.map((shard) => shard.ms));
  const legs = [...Map.groupBy(shards, (shard) => shard.leg)].sort(([a], [b]) => b.localeCompare(a));
  const termTags = terms.map(({ term, documents }) =>
    h(
      "span",
      { class: "tag", title: `In ${counted(documents, "document")}` },
      h("bdi", {}, term),
      h("span", { class: "muted" }, ` ${digits(documents)}`),
    ),
  );
  return h(
    "aside",
    { class: "card timing", "aria-label": "Timing" },
    part(
      "Phases",
      ...phaseRows,
      timeRow("total", bar(totalMs, totalMs), totalMs),
      effort < 1 &&
        h("p", { class: "muted" }, `It visited up to ${(100 * effort).toPrecision(3)}% of the cells.`),
      restarts > 0 && h("p", { class: "muted" }, `The query began again ${counted(restarts, "time")}.`),
    ),
    ...legs.map(([leg, answers]) =>
      part(`Shards, ${leg === "bm25" ? "BM25" : leg}`, ...answers.map((shard) => shardRow(shard, slowest))),
    ),
    terms.length > 0 && part("Terms", h("div", { class: "chips" }, ...termTags)),
    h(
      "details",
      {},
      h("summary", {}, "As a curl command"),
      h("pre", { tabindex: "0" }, curlCommand(request, location.href, currentToken() !== "")),
    ),
  );
}

/**
 * @param {string} title
 * @param {...Child} rows
 */
function part(title, ...rows) {
  return h("section", { "aria-label": title }, h("h3", {}, title), ...rows);
}

/**
 * @param {string} name
 * @param {HTMLElement} track
 * @param {number} ms
 */
function timeRow(name, track, ms) {
  return h("div", { class: "time" }, h("span", {}, name), track, h("span", {}, duration(ms)));
}

/**
 * @param {ShardDebug} shard
 * @param {number} slowest
 */
function shardRow({ leg, replica, ms, scanned, rescored, reranked, attempts, hedged }, slowest) {
  const work = [
    `${digits(scanned)} scanned`,
    `${digits(rescored)} scored`,
    reranked !== "0" && `${digits(reranked)} reranked`,
    attempts > 1 && counted(attempts, "attempt"),
    hedged && "hedged",
  ];
  const row = timeRow(replica, bar(ms, slowest, { tone: leg }), ms);
  row.append(h("small", { class: "muted" }, work.filter(Boolean).join(" · ")));
  return row;
}
