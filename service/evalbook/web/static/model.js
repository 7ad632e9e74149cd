// A filter narrows only the lower part of a model's page, so a link or form that sets one opens there.
if (new URLSearchParams(location.search).get("where") && !location.hash && performance.getEntriesByType("navigation")[0].type === "navigate") {
  document.getElementById("dates").scrollIntoView();
}
